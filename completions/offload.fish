# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_offload_global_optspecs
    string join \n json h/help V/version
end

function __fish_offload_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_offload_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_offload_using_subcommand
    set -l cmd (__fish_offload_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c offload -n "__fish_offload_needs_command" -l json -d 'Print exactly one JSON document on standard output, on failure too'
complete -c offload -n "__fish_offload_needs_command" -s h -l help -d 'Print help'
complete -c offload -n "__fish_offload_needs_command" -s V -l version -d 'Print version'
complete -c offload -n "__fish_offload_needs_command" -f -a "info" -d 'Show what each GPU offers: warp size, teams, shared memory and the rest'
complete -c offload -n "__fish_offload_needs_command" -f -a "run" -d 'Launch a kernel, a launch file or a recording, and check what it did'
complete -c offload -n "__fish_offload_needs_command" -f -a "inspect" -d 'Show what a file holds and whether its kernels fit; needs no GPU'
complete -c offload -n "__fish_offload_needs_command" -f -a "bench" -d 'Time a kernel on a real GPU'
complete -c offload -n "__fish_offload_needs_command" -f -a "record" -d 'Take a launch out of a running program, for `run` and `bench`'
complete -c offload -n "__fish_offload_needs_command" -f -a "doctor" -d 'Find out why a GPU is missing or unusable, and launch a test kernel on each one'
complete -c offload -n "__fish_offload_needs_command" -f -a "completions" -d 'Print a shell\'s completion script for all three binaries'
complete -c offload -n "__fish_offload_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c offload -n "__fish_offload_using_subcommand info" -s d -l device -d 'Only this device: cuda:0, hsa:1, a PCI address, a UUID, gpu, emu, emu:sm_90 or emu:gfx1030' -r
complete -c offload -n "__fish_offload_using_subcommand info" -l get -d 'Print only this field, named as in the JSON, on one line for each device' -r
complete -c offload -n "__fish_offload_using_subcommand info" -l from -d 'Compare the hosts in saved `info --json` output instead of asking this one; - is standard input' -r -F
complete -c offload -n "__fish_offload_using_subcommand info" -l timeout -d 'Give up on a driver that has not answered by then; 0 for no limit' -r
complete -c offload -n "__fish_offload_using_subcommand info" -l json -d 'Print exactly one JSON document on standard output, on failure too'
complete -c offload -n "__fish_offload_using_subcommand info" -s h -l help -d 'Print help'
complete -c offload -n "__fish_offload_using_subcommand run" -s k -l kernel -d 'The kernel\'s symbol, demangled name, or a unique part of one' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l with -d 'Launch this build of the kernel in place of the one that the recording or launch file has' -r -F
complete -c offload -n "__fish_offload_using_subcommand run" -s d -l device -d 'cuda:0, hsa:1, hip:0, a PCI address, a UUID, gpu (any real one), emu, emu:sm_90 or emu:gfx1030' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l timeout -d 'Seconds that a launch may take; 0 for no limit [default: 60]' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l sweep -d 'Run once for each value, which replaces {NAME} in the geometry, sizes, arguments and paths. Several sweeps are crossed' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l grid -d 'Groups, never work-items [default: 1]' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l block -d 'Threads per group [default: what the kernel requires or declares as its bound, else 256 on AMD and 128 on NVIDIA]' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l dyn-shared -d 'Dynamic shared memory per group: 256, 48KiB or max [default: LIBOMPTARGET_SHARED_MEMORY_SIZE for OpenMP, a Triton sidecar, else 0]' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l cluster -d 'Groups per cluster (NVIDIA sm_90 and later)' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l stack -d 'Stack per thread, beyond the kernel\'s fixed private memory [default: LIBOMPTARGET_STACK_SIZE for OpenMP, else 16KiB for an AMD kernel that is marked as needing one, and the driver\'s on NVIDIA]' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l jobs -d 'Host threads for the emulator and for data; 1 is deterministic [default: every core]' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l buffer -d 'A named buffer that is no argument, for ptr=NAME to point to. Or new contents for a launch file\'s or a recording\'s buffer of that name' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l global -d 'Set a device variable to a value written as an argument is' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l seed -d 'The seed of the normal and uniform fills [default: 0]' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l view -d 'Take a recorded buffer\'s bytes as a type, such as arg2=bf16 or arg2=64x64xf32. A type alone is for all that have none' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l poison -d 'Start a recorded output as poison, since the program may have left the right result there before' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l max-size -d 'The most memory that a recording may hold [default: 4GiB]' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l print -d 'Show every element of a buffer' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l save -d 'Write a buffer to a .safetensors file, which may take several, to a .npy file, or as raw bytes' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l expect -d 'What a buffer must hold afterwards: 0, 1,2,3, iota or @FILE. Exact unless a tolerance is given' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l ignore -d 'Compare this buffer with nothing, as for a workspace. `all` is every buffer without --expect' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l rtol -d 'Allow an error of this fraction of the expected value' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l atol -d 'Allow an error of this size, on top of --rtol' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l ulp -d 'Allow a value this many representable steps away' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l against -d 'Run another build or launch file, or the same one on another device, on the same inputs, and compare every buffer' -r -F
complete -c offload -n "__fish_offload_using_subcommand run" -l against-device -d 'The device for the file of --against [default: as --device]' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l repeat -d 'Launch this many times on fresh inputs, and stop at the first run that differs [default: 1]' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l trace -d 'On the emulator, print each instruction of one wave with its values. GROUP may be X,Y,Z [default: 0:0]' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l num-teams -d 'The num_teams clause' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l thread-limit -d 'The thread_limit clause' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l trip-count -d 'The iterations of the region\'s loop, from which teams and threads follow' -r
complete -c offload -n "__fish_offload_using_subcommand run" -l dyn-shared-fallback -d 'What happens when the dynamic shared memory does not fit [default: abort]' -r -f -a "abort\t'Refuse the launch'
null\t'Launch with size 0'
default-mem\t'Give each team a slice of device memory instead'"
complete -c offload -n "__fish_offload_using_subcommand run" -l launch-env -d 'The layout of the launch environment, where the image does not reveal it' -r -f -a "v3\t'First parameter, 16 bytes, no fallback fields (LLVM 19 to 22)'
v3-groupprivate\t'First parameter, 32 bytes, with the dyn_groupprivate fields'
v4\t'As v3-groupprivate, but the last parameter'
v5\t'Last parameter, 32 bytes, with one reduction counter (LLVM 23)'"
complete -c offload -n "__fish_offload_using_subcommand run" -l dry-run -d 'Print the plan, with how each number came about, and launch nothing'
complete -c offload -n "__fish_offload_using_subcommand run" -l cooperative -d 'Keep all groups resident at once, for a kernel that synchronises its grid'
complete -c offload -n "__fish_offload_using_subcommand run" -l check -d 'On the emulator, also look for races, missing waits and uses of unwritten values'
complete -c offload -n "__fish_offload_using_subcommand run" -l profile -d 'On the emulator, count instructions, memory traffic and bank conflicts by source line'
complete -c offload -n "__fish_offload_using_subcommand run" -l json -d 'Print exactly one JSON document on standard output, on failure too'
complete -c offload -n "__fish_offload_using_subcommand run" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c offload -n "__fish_offload_using_subcommand inspect" -s k -l kernel -d 'Only kernels with this symbol, demangled name or part of one; may be repeated' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -l arch -d 'Only images built for these targets, such as sm_90 or gfx90a:xnack-' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -l extract -d 'Write each listed image to a file in DIR' -r -F
complete -c offload -n "__fish_offload_using_subcommand inspect" -l block -d 'Threads per group, for occupancy; give one in all, or one for each -k' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -l dyn-shared -d 'Dynamic shared bytes per group; one in all, or one for each -k [default: Triton\'s]' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -l fits -d 'Fail unless the kernels\' shared memory fits these targets, whatever they were built for' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -l require -d 'Fail unless every kernel has native code that runs on, and fits, each of these targets' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -s d -l device -d 'As --require for a device of this machine, such as cuda:0, with the limit that it reports' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -l max-registers -d 'Fail if a kernel uses more registers per thread' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -l max-shared -d 'Fail if a kernel uses more shared memory per group, static and dynamic together' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -l max-private -d 'Fail if a kernel uses more private (scratch) memory per thread' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -l max-spills -d 'Fail if a kernel has more spills, and more than it had in the baseline' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -l min-occupancy -d 'Fail if a kernel fills less of a compute unit\'s warp slots, such as 50%' -r
complete -c offload -n "__fish_offload_using_subcommand inspect" -l baseline -d 'An older build to compare each kernel with' -r -F
complete -c offload -n "__fish_offload_using_subcommand inspect" -l images -d 'List only the images; their kernels are left unread unless a gate needs them'
complete -c offload -n "__fish_offload_using_subcommand inspect" -l all -d 'Give everything a table row, however many rows that makes'
complete -c offload -n "__fish_offload_using_subcommand inspect" -s v -l verbose -d 'Describe every kernel in full, however many there are'
complete -c offload -n "__fish_offload_using_subcommand inspect" -l together -d 'Fail unless a group of each kernel can be resident on one compute unit at once'
complete -c offload -n "__fish_offload_using_subcommand inspect" -l allow-partial -d 'Let a file in which only some kernels have the target satisfy --require or --device'
complete -c offload -n "__fish_offload_using_subcommand inspect" -l allow-ptx -d 'Let PTX that the driver would compile satisfy --require'
complete -c offload -n "__fish_offload_using_subcommand inspect" -l no-spills -d 'The same as --max-spills 0'
complete -c offload -n "__fish_offload_using_subcommand inspect" -l no-regressions -d 'Fail if a kernel has lower occupancy or more spills than in the baseline'
complete -c offload -n "__fish_offload_using_subcommand inspect" -l json -d 'Print exactly one JSON document on standard output, on failure too'
complete -c offload -n "__fish_offload_using_subcommand inspect" -s h -l help -d 'Print help'
complete -c offload -n "__fish_offload_using_subcommand bench" -s k -l kernel -d 'The kernel\'s symbol, demangled name, or a unique part of one' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l with -d 'Launch this build of the kernel in place of the one that the recording or launch file has' -r -F
complete -c offload -n "__fish_offload_using_subcommand bench" -s d -l device -d 'cuda:0, hsa:1, hip:0, a PCI address, a UUID, gpu (any real one), emu, emu:sm_90 or emu:gfx1030' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l timeout -d 'Seconds that a launch may take; 0 for no limit [default: 60]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l sweep -d 'Run once for each value, which replaces {NAME} in the geometry, sizes, arguments and paths. Several sweeps are crossed' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l grid -d 'Groups, never work-items [default: 1]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l block -d 'Threads per group [default: what the kernel requires or declares as its bound, else 256 on AMD and 128 on NVIDIA]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l dyn-shared -d 'Dynamic shared memory per group: 256, 48KiB or max [default: LIBOMPTARGET_SHARED_MEMORY_SIZE for OpenMP, a Triton sidecar, else 0]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l cluster -d 'Groups per cluster (NVIDIA sm_90 and later)' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l stack -d 'Stack per thread, beyond the kernel\'s fixed private memory [default: LIBOMPTARGET_STACK_SIZE for OpenMP, else 16KiB for an AMD kernel that is marked as needing one, and the driver\'s on NVIDIA]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l jobs -d 'Host threads for the emulator and for data; 1 is deterministic [default: every core]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l buffer -d 'A named buffer that is no argument, for ptr=NAME to point to. Or new contents for a launch file\'s or a recording\'s buffer of that name' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l global -d 'Set a device variable to a value written as an argument is' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l seed -d 'The seed of the normal and uniform fills [default: 0]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l view -d 'Take a recorded buffer\'s bytes as a type, such as arg2=bf16 or arg2=64x64xf32. A type alone is for all that have none' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l poison -d 'Start a recorded output as poison, since the program may have left the right result there before' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l max-size -d 'The most memory that a recording may hold [default: 4GiB]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l print -d 'Show every element of a buffer' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l save -d 'Write a buffer to a .safetensors file, which may take several, to a .npy file, or as raw bytes' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l expect -d 'What a buffer must hold afterwards: 0, 1,2,3, iota or @FILE. Exact unless a tolerance is given' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l ignore -d 'Compare this buffer with nothing, as for a workspace. `all` is every buffer without --expect' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l rtol -d 'Allow an error of this fraction of the expected value' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l atol -d 'Allow an error of this size, on top of --rtol' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l ulp -d 'Allow a value this many representable steps away' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l against -d 'Run another build or launch file, or the same one on another device, on the same inputs, and compare every buffer' -r -F
complete -c offload -n "__fish_offload_using_subcommand bench" -l against-device -d 'The device for the file of --against [default: as --device]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l repeat -d 'Launch this many times on fresh inputs, and stop at the first run that differs [default: 1]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l trace -d 'On the emulator, print each instruction of one wave with its values. GROUP may be X,Y,Z [default: 0:0]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l num-teams -d 'The num_teams clause' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l thread-limit -d 'The thread_limit clause' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l trip-count -d 'The iterations of the region\'s loop, from which teams and threads follow' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l dyn-shared-fallback -d 'What happens when the dynamic shared memory does not fit [default: abort]' -r -f -a "abort\t'Refuse the launch'
null\t'Launch with size 0'
default-mem\t'Give each team a slice of device memory instead'"
complete -c offload -n "__fish_offload_using_subcommand bench" -l launch-env -d 'The layout of the launch environment, where the image does not reveal it' -r -f -a "v3\t'First parameter, 16 bytes, no fallback fields (LLVM 19 to 22)'
v3-groupprivate\t'First parameter, 32 bytes, with the dyn_groupprivate fields'
v4\t'As v3-groupprivate, but the last parameter'
v5\t'Last parameter, 32 bytes, with one reduction counter (LLVM 23)'"
complete -c offload -n "__fish_offload_using_subcommand bench" -l cache -d 'The state of the last-level cache when each sample starts [default: cold]' -r -f -a "cold\t'Evicted before the timed span'
warm\t'Left as earlier work left it'"
complete -c offload -n "__fish_offload_using_subcommand bench" -l samples -d 'Take exactly this many samples [default: until the median is stable]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l max-time -d 'Stop sampling after this long, stable or not [default: 2]' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l bytes -d 'Bytes that one launch reads and writes, to get a bandwidth' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l ops -l flops -d 'Operations that one launch does, such as 2e9, to get a rate' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l baseline -d 'Exit 1 when slower than this saved output of `bench --json`' -r -F
complete -c offload -n "__fish_offload_using_subcommand bench" -l max-slowdown -d 'How much slower than --baseline may pass. A slowdown within the noise passes too' -r
complete -c offload -n "__fish_offload_using_subcommand bench" -l dry-run -d 'Print the plan, with how each number came about, and launch nothing'
complete -c offload -n "__fish_offload_using_subcommand bench" -l cooperative -d 'Keep all groups resident at once, for a kernel that synchronises its grid'
complete -c offload -n "__fish_offload_using_subcommand bench" -l check -d 'On the emulator, also look for races, missing waits and uses of unwritten values'
complete -c offload -n "__fish_offload_using_subcommand bench" -l profile -d 'On the emulator, count instructions, memory traffic and bank conflicts by source line'
complete -c offload -n "__fish_offload_using_subcommand bench" -l csv -d 'Print CSV: a header, and a row for each point'
complete -c offload -n "__fish_offload_using_subcommand bench" -l json -d 'Print exactly one JSON document on standard output, on failure too'
complete -c offload -n "__fish_offload_using_subcommand bench" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c offload -n "__fish_offload_using_subcommand record" -s o -l output -d 'The folder to write. An earlier recording there is replaced once the new one is whole' -r -f -a "(__fish_complete_directories)"
complete -c offload -n "__fish_offload_using_subcommand record" -s k -l kernel -d 'The kernel\'s symbol, demangled name, or a part of one; may be repeated [default: every kernel]' -r
complete -c offload -n "__fish_offload_using_subcommand record" -l nth -d 'Start at this one of the matching launches, counting from 1' -r
complete -c offload -n "__fish_offload_using_subcommand record" -l count -d 'Record up to this many matching launches, over shared buffers' -r
complete -c offload -n "__fish_offload_using_subcommand record" -l max-size -d 'The most device memory that the recording may hold, before compression [default: 4GiB]' -r
complete -c offload -n "__fish_offload_using_subcommand record" -l timeout -d 'Seconds to wait for a recorded kernel, and for the work before it; 0 for no limit' -r
complete -c offload -n "__fish_offload_using_subcommand record" -l list -d 'Record nothing, and list the kernels that the program launches'
complete -c offload -n "__fish_offload_using_subcommand record" -l json -d 'Print exactly one JSON document on standard output, on failure too'
complete -c offload -n "__fish_offload_using_subcommand record" -s h -l help -d 'Print help'
complete -c offload -n "__fish_offload_using_subcommand doctor" -s d -l device -d 'Launch only on this GPU: cuda:0, hsa:1, a PCI address, a UUID, or a back end such as cuda' -r
complete -c offload -n "__fish_offload_using_subcommand doctor" -l timeout -d 'Give up on a driver\'s start, or on a test launch, after this long; 0 for no limit' -r
complete -c offload -n "__fish_offload_using_subcommand doctor" -l json -d 'Print exactly one JSON document on standard output, on failure too'
complete -c offload -n "__fish_offload_using_subcommand doctor" -s h -l help -d 'Print help'
complete -c offload -n "__fish_offload_using_subcommand completions" -l json -d 'Print exactly one JSON document on standard output, on failure too'
complete -c offload -n "__fish_offload_using_subcommand completions" -s h -l help -d 'Print help'
complete -c offload -n "__fish_offload_using_subcommand help; and not __fish_seen_subcommand_from info run inspect bench record doctor completions help" -f -a "info" -d 'Show what each GPU offers: warp size, teams, shared memory and the rest'
complete -c offload -n "__fish_offload_using_subcommand help; and not __fish_seen_subcommand_from info run inspect bench record doctor completions help" -f -a "run" -d 'Launch a kernel, a launch file or a recording, and check what it did'
complete -c offload -n "__fish_offload_using_subcommand help; and not __fish_seen_subcommand_from info run inspect bench record doctor completions help" -f -a "inspect" -d 'Show what a file holds and whether its kernels fit; needs no GPU'
complete -c offload -n "__fish_offload_using_subcommand help; and not __fish_seen_subcommand_from info run inspect bench record doctor completions help" -f -a "bench" -d 'Time a kernel on a real GPU'
complete -c offload -n "__fish_offload_using_subcommand help; and not __fish_seen_subcommand_from info run inspect bench record doctor completions help" -f -a "record" -d 'Take a launch out of a running program, for `run` and `bench`'
complete -c offload -n "__fish_offload_using_subcommand help; and not __fish_seen_subcommand_from info run inspect bench record doctor completions help" -f -a "doctor" -d 'Find out why a GPU is missing or unusable, and launch a test kernel on each one'
complete -c offload -n "__fish_offload_using_subcommand help; and not __fish_seen_subcommand_from info run inspect bench record doctor completions help" -f -a "completions" -d 'Print a shell\'s completion script for all three binaries'
complete -c offload -n "__fish_offload_using_subcommand help; and not __fish_seen_subcommand_from info run inspect bench record doctor completions help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c offload-info -s d -l device -d 'Only this device: cuda:0, hsa:1, a PCI address, a UUID, gpu, emu, emu:sm_90 or emu:gfx1030' -r
complete -c offload-info -l get -d 'Print only this field, named as in the JSON, on one line for each device' -r
complete -c offload-info -l from -d 'Compare the hosts in saved `info --json` output instead of asking this one; - is standard input' -r -F
complete -c offload-info -l timeout -d 'Give up on a driver that has not answered by then; 0 for no limit' -r
complete -c offload-info -l json -d 'Print exactly one JSON document on standard output, on failure too'
complete -c offload-info -s h -l help -d 'Print help'
complete -c offload-info -s V -l version -d 'Print version'
complete -c offload-run -s k -l kernel -d 'The kernel\'s symbol, demangled name, or a unique part of one' -r
complete -c offload-run -l with -d 'Launch this build of the kernel in place of the one that the recording or launch file has' -r -F
complete -c offload-run -s d -l device -d 'cuda:0, hsa:1, hip:0, a PCI address, a UUID, gpu (any real one), emu, emu:sm_90 or emu:gfx1030' -r
complete -c offload-run -l timeout -d 'Seconds that a launch may take; 0 for no limit [default: 60]' -r
complete -c offload-run -l sweep -d 'Run once for each value, which replaces {NAME} in the geometry, sizes, arguments and paths. Several sweeps are crossed' -r
complete -c offload-run -l grid -d 'Groups, never work-items [default: 1]' -r
complete -c offload-run -l block -d 'Threads per group [default: what the kernel requires or declares as its bound, else 256 on AMD and 128 on NVIDIA]' -r
complete -c offload-run -l dyn-shared -d 'Dynamic shared memory per group: 256, 48KiB or max [default: LIBOMPTARGET_SHARED_MEMORY_SIZE for OpenMP, a Triton sidecar, else 0]' -r
complete -c offload-run -l cluster -d 'Groups per cluster (NVIDIA sm_90 and later)' -r
complete -c offload-run -l stack -d 'Stack per thread, beyond the kernel\'s fixed private memory [default: LIBOMPTARGET_STACK_SIZE for OpenMP, else 16KiB for an AMD kernel that is marked as needing one, and the driver\'s on NVIDIA]' -r
complete -c offload-run -l jobs -d 'Host threads for the emulator and for data; 1 is deterministic [default: every core]' -r
complete -c offload-run -l buffer -d 'A named buffer that is no argument, for ptr=NAME to point to. Or new contents for a launch file\'s or a recording\'s buffer of that name' -r
complete -c offload-run -l global -d 'Set a device variable to a value written as an argument is' -r
complete -c offload-run -l seed -d 'The seed of the normal and uniform fills [default: 0]' -r
complete -c offload-run -l view -d 'Take a recorded buffer\'s bytes as a type, such as arg2=bf16 or arg2=64x64xf32. A type alone is for all that have none' -r
complete -c offload-run -l poison -d 'Start a recorded output as poison, since the program may have left the right result there before' -r
complete -c offload-run -l max-size -d 'The most memory that a recording may hold [default: 4GiB]' -r
complete -c offload-run -l print -d 'Show every element of a buffer' -r
complete -c offload-run -l save -d 'Write a buffer to a .safetensors file, which may take several, to a .npy file, or as raw bytes' -r
complete -c offload-run -l expect -d 'What a buffer must hold afterwards: 0, 1,2,3, iota or @FILE. Exact unless a tolerance is given' -r
complete -c offload-run -l ignore -d 'Compare this buffer with nothing, as for a workspace. `all` is every buffer without --expect' -r
complete -c offload-run -l rtol -d 'Allow an error of this fraction of the expected value' -r
complete -c offload-run -l atol -d 'Allow an error of this size, on top of --rtol' -r
complete -c offload-run -l ulp -d 'Allow a value this many representable steps away' -r
complete -c offload-run -l against -d 'Run another build or launch file, or the same one on another device, on the same inputs, and compare every buffer' -r -F
complete -c offload-run -l against-device -d 'The device for the file of --against [default: as --device]' -r
complete -c offload-run -l repeat -d 'Launch this many times on fresh inputs, and stop at the first run that differs [default: 1]' -r
complete -c offload-run -l trace -d 'On the emulator, print each instruction of one wave with its values. GROUP may be X,Y,Z [default: 0:0]' -r
complete -c offload-run -l num-teams -d 'The num_teams clause' -r
complete -c offload-run -l thread-limit -d 'The thread_limit clause' -r
complete -c offload-run -l trip-count -d 'The iterations of the region\'s loop, from which teams and threads follow' -r
complete -c offload-run -l dyn-shared-fallback -d 'What happens when the dynamic shared memory does not fit [default: abort]' -r -f -a "abort\t'Refuse the launch'
null\t'Launch with size 0'
default-mem\t'Give each team a slice of device memory instead'"
complete -c offload-run -l launch-env -d 'The layout of the launch environment, where the image does not reveal it' -r -f -a "v3\t'First parameter, 16 bytes, no fallback fields (LLVM 19 to 22)'
v3-groupprivate\t'First parameter, 32 bytes, with the dyn_groupprivate fields'
v4\t'As v3-groupprivate, but the last parameter'
v5\t'Last parameter, 32 bytes, with one reduction counter (LLVM 23)'"
complete -c offload-run -l json -d 'Print exactly one JSON document on standard output, on failure too'
complete -c offload-run -l dry-run -d 'Print the plan, with how each number came about, and launch nothing'
complete -c offload-run -l cooperative -d 'Keep all groups resident at once, for a kernel that synchronises its grid'
complete -c offload-run -l check -d 'On the emulator, also look for races, missing waits and uses of unwritten values'
complete -c offload-run -l profile -d 'On the emulator, count instructions, memory traffic and bank conflicts by source line'
complete -c offload-run -s h -l help -d 'Print help (see more with \'--help\')'
complete -c offload-run -s V -l version -d 'Print version'
