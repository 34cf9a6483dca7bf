/* The floor for offload-info: start the driver and read each GPU's attributes, with no context. */
#include <cuda.h>
#include <stdio.h>

int main(void) {
  int count = 0;
  if (cuInit(0) || cuDeviceGetCount(&count)) return 1;
  for (int device = 0; device < count; device++)
    for (int attribute = 1; attribute < CU_DEVICE_ATTRIBUTE_MAX; attribute++) {
      int value;
      if (!cuDeviceGetAttribute(&value, attribute, device)) printf("%d=%d\n", attribute, value);
    }
}
