//! PTX's types and state spaces.

macro_rules! types {
    ($($variant:ident $name:literal $bits:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Ty {
            $($variant,)*
        }

        impl Ty {
            /// `name` has no dot.
            pub fn named(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub fn bits(self) -> u32 {
                match self {
                    $(Self::$variant => $bits,)*
                }
            }
        }
    };
}

types! {
    Pred "pred" 1,
    B1 "b1" 1, B8 "b8" 8, B16 "b16" 16, B32 "b32" 32, B64 "b64" 64, B128 "b128" 128,
    U4 "u4" 4, U8 "u8" 8, U16 "u16" 16, U32 "u32" 32, U64 "u64" 64, U16x2 "u16x2" 32,
    S4 "s4" 4, S8 "s8" 8, S16 "s16" 16, S32 "s32" 32, S64 "s64" 64, S16x2 "s16x2" 32,
    F16 "f16" 16, F16x2 "f16x2" 32, Bf16 "bf16" 16, Bf16x2 "bf16x2" 32,
    Tf32 "tf32" 32, F32 "f32" 32, F64 "f64" 64, F32x2 "f32x2" 64,
    E4m3 "e4m3" 8, E4m3x2 "e4m3x2" 16, E5m2 "e5m2" 8, E5m2x2 "e5m2x2" 16,
}

impl Ty {
    /// The untyped bits of a size from 8 to 128.
    pub fn of_bits(bits: u32) -> Option<Self> {
        let all = [Self::B8, Self::B16, Self::B32, Self::B64, Self::B128];
        all.into_iter().find(|ty| ty.bits() == bits)
    }

    /// How many rows a value takes.
    pub fn words(self) -> u16 {
        self.bits().div_ceil(32) as u16
    }

    /// The bits of each of those rows that it takes.
    pub fn mask(self) -> u32 {
        u32::MAX >> (32 - self.bits().min(32))
    }

    pub fn is_signed(self) -> bool {
        self.name().starts_with('s')
    }

    pub fn is_unsigned(self) -> bool {
        self.name().starts_with('u')
    }

    pub fn is_float(self) -> bool {
        self.name().starts_with(['f', 't', 'e']) || matches!(self, Self::Bf16 | Self::Bf16x2)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Generic,
    Global,
    Constant,
    /// The group's own.
    Shared,
    /// `.shared::cluster`.
    Cluster,
    Local,
    /// A kernel's parameters. Those of a function or of a call lie in local memory.
    Param,
}

impl Space {
    /// As instructions name them.
    pub const NAMES: [(&str, Self); 9] = [
        ("global", Self::Global),
        ("const", Self::Constant),
        ("shared", Self::Shared),
        ("shared::cta", Self::Shared),
        ("shared::cluster", Self::Cluster),
        ("local", Self::Local),
        ("param", Self::Param),
        ("param::entry", Self::Param),
        ("param::func", Self::Local),
    ];
}
