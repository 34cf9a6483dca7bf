//! Scalar arithmetic, with what it does to the condition code.

use super::Case;
use super::operations::float::{
    APPROXIMATE, approximate, approximate_leeway, fused, greatest, half_towards_zero, least,
    maximum, minimum,
};
use super::operations::integer::{first_from_bottom, first_from_top, leading_sign_bits};
use super::operations::{FLOAT_COMPARES, compare_holds};
use super::state::{A, B, D, Leeway, Type, insert, real, scalar_name, signed};
use crate::inputs::{float_bits, low_bits};
use crate::tools::Build;

/// The inputs, each cut to its width. `d` is the destination's old value.
#[derive(Clone, Copy)]
struct In {
    a: u64,
    b: u64,
    d: u64,
    scc: bool,
}

enum Out {
    /// Leaves the condition code alone.
    Quiet(u64),
    /// Sets it if the result is not 0.
    Tested(u64),
    Flagged(u64, bool),
    Flag(bool),
}
use Out::{Flag, Flagged, Quiet, Tested};

struct Table(Vec<Case>);

impl Table {
    /// The signature is as for vector operations, with nothing before `=` if there is no
    /// destination, and `k` for a 16-bit immediate, which the model gets as `b`.
    fn add(
        &mut self,
        name: &str,
        signature: &str,
        model: impl Fn(In) -> Out + Clone + Send + 'static,
    ) {
        let (result, operands) = signature.split_once('=').unwrap();
        let result = result.chars().next().map(Type);
        let mut types = [result.unwrap_or(Type('w')); 4];
        let mut names: Vec<_> = result.iter().map(|ty| scalar_name(D, ty.bits())).collect();
        for (index, letter) in operands
            .chars()
            .enumerate()
            .filter(|&(_, letter)| letter != 'k')
        {
            types[index] = Type(letter);
            names.push(scalar_name(index, types[index].bits()));
        }
        let immediates = if operands.contains('k') {
            vec![Some(0x8003), Some(5)]
        } else {
            vec![None]
        };
        for immediate in immediates {
            let last = immediate
                .map(|k: u64| format!(", {k:#x}"))
                .unwrap_or_default();
            let model = model.clone();
            let case = Case::new(
                format!("{name} {}{last}", names.join(", ")),
                types,
                move |state| {
                    let [a, b, d] =
                        [A, B, D].map(|index| state.s[index] & low_bits(types[index].bits()));
                    let bits = types[D].bits();
                    let (value, scc) = match model(In {
                        a,
                        b: immediate.unwrap_or(b),
                        d,
                        scc: state.scc,
                    }) {
                        Quiet(value) => (value, state.scc),
                        Tested(value) => (value, value & low_bits(bits) != 0),
                        Flagged(value, scc) => (value, scc),
                        Flag(scc) => (d, scc),
                    };
                    // A scalar register has no halves: a 16-bit result clears the rest.
                    insert(&mut state.s[D], value & low_bits(bits), 0, bits.max(32));
                    state.scc = scc;
                },
            );
            let float_bits = if types[D].is_float() {
                types[D].element().bits()
            } else {
                0
            };
            self.0.push(case.within(Leeway {
                float_bits,
                ..Leeway::default()
            }));
        }
    }
}

pub fn cases(build: &Build) -> Vec<Case> {
    let mut table = Table(Vec::new());
    arithmetic(&mut table);
    bits(&mut table, 32, 'w');
    bits(&mut table, 64, 'l');
    compares(&mut table);
    floats(&mut table, 16, 'h');
    floats(&mut table, 32, 'f');
    conversions(&mut table);
    exec_updates(&mut table.0, build.wave);
    table.0
}

fn with_carry(sum: u64) -> Out {
    Flagged(sum, sum >> 32 != 0)
}

fn with_overflow(sum: i64) -> Out {
    Flagged(sum as u64, i32::try_from(sum).is_err())
}

fn word(bits: u64) -> i64 {
    signed(bits, 32)
}

fn arithmetic(t: &mut Table) {
    t.add("s_add_u32", "w=ww", |x| with_carry(x.a + x.b));
    t.add("s_addc_u32", "w=ww", |x| {
        with_carry(x.a + x.b + u64::from(x.scc))
    });
    t.add("s_sub_u32", "w=ww", |x| with_carry(x.a.wrapping_sub(x.b)));
    t.add("s_subb_u32", "w=ww", |x| {
        with_carry(x.a.wrapping_sub(x.b + u64::from(x.scc)))
    });
    t.add("s_add_i32", "w=ww", |x| {
        with_overflow(word(x.a) + word(x.b))
    });
    t.add("s_sub_i32", "w=ww", |x| {
        with_overflow(word(x.a) - word(x.b))
    });
    t.add("s_addk_i32", "w=k", |x| {
        with_overflow(word(x.d) + signed(x.b, 16))
    });
    t.add("s_mulk_i32", "w=k", |x| {
        Quiet((word(x.d) * signed(x.b, 16)) as u64)
    });
    t.add("s_movk_i32", "w=k", |x| Quiet(signed(x.b, 16) as u64));
    t.add("s_cmovk_i32", "w=k", |x| {
        Quiet(if x.scc { signed(x.b, 16) as u64 } else { x.d })
    });
    for shift in 1..=4 {
        t.add(&format!("s_lshl{shift}_add_u32"), "w=ww", move |x| {
            with_carry((x.a << shift) + x.b)
        });
    }
    t.add("s_mul_i32", "w=ww", |x| Quiet(x.a * x.b));
    t.add("s_mul_hi_u32", "w=ww", |x| Quiet((x.a * x.b) >> 32));
    t.add("s_mul_hi_i32", "w=ww", |x| {
        Quiet((word(x.a) * word(x.b)) as u64 >> 32)
    });
    t.add("s_add_nc_u64", "l=ll", |x| Quiet(x.a.wrapping_add(x.b)));
    t.add("s_sub_nc_u64", "l=ll", |x| Quiet(x.a.wrapping_sub(x.b)));
    t.add("s_mul_u64", "l=ll", |x| Quiet(x.a.wrapping_mul(x.b)));
    t.add("s_min_u32", "w=ww", |x| Flagged(x.a.min(x.b), x.a < x.b));
    t.add("s_min_i32", "w=ww", |x| {
        Flagged(word(x.a).min(word(x.b)) as u64, word(x.a) < word(x.b))
    });
    t.add("s_max_u32", "w=wk", |x| Flagged(x.a.max(x.b), x.a > x.b));
    t.add("s_max_i32", "w=wk", |x| {
        Flagged(word(x.a).max(word(x.b)) as u64, word(x.a) > word(x.b))
    });
    t.add("s_abs_i32", "w=w", |x| Tested(word(x.a).unsigned_abs()));
    t.add("s_absdiff_i32", "w=ww", |x| {
        Tested(word(x.a.wrapping_sub(x.b)).unsigned_abs())
    });
    t.add("s_sext_i32_i8", "w=w", |x| Quiet(signed(x.a, 8) as u64));
    t.add("s_sext_i32_i16", "w=w", |x| Quiet(signed(x.a, 16) as u64));
    for (name, a, b) in [("ll", 0, 0), ("lh", 0, 16), ("hl", 16, 0), ("hh", 16, 16)] {
        let pack = move |x: In| Quiet(x.a >> a & 0xffff | x.b >> b << 16);
        t.add(&format!("s_pack_{name}_b32_b16"), "w=ww", pack);
    }
    t.add("s_flbit_i32", "w=w", |x| Quiet(leading_sign_bits(x.a, 32)));
    t.add("s_flbit_i32_i64", "w=l", |x| {
        Quiet(leading_sign_bits(x.a, 64))
    });
    t.add("s_bitreplicate_b64_b32", "l=w", |x| {
        Quiet((0..64).map(|i| (x.a >> (i / 2) & 1) << i).sum())
    });
}

type Logic = fn(u64, u64) -> u64;

const LOGIC: [(&str, Logic); 10] = [
    ("and", |a, b| a & b),
    ("or", |a, b| a | b),
    ("xor", |a, b| a ^ b),
    ("nand", |a, b| !(a & b)),
    ("nor", |a, b| !(a | b)),
    ("xnor", |a, b| !(a ^ b)),
    ("andn1", |a, b| !a & b),
    ("orn1", |a, b| !a | b),
    ("andn2", |a, b| a & !b),
    ("orn2", |a, b| a | !b),
];

fn bits(t: &mut Table, width: u32, letter: char) {
    // In these, `#` stands for the width and `x` for its type.
    let mut add = |name: &str, signature: &str, model: fn(In, u32) -> Out| {
        let name = format!("s_{}", name.replace('#', &width.to_string()));
        t.add(
            &name,
            &signature.replace('x', &letter.to_string()),
            move |x| model(x, width),
        );
    };
    fn position(bits: u64, width: u32) -> u32 {
        bits as u32 % width
    }
    fn field_width(x: In, width: u32) -> u32 {
        (x.b as u32 >> 16 & 0x7f).min(width)
    }
    fn any_in_quad(bits: u64, quad: u32) -> u64 {
        u64::from(bits >> (quad * 4) & 15 != 0)
    }
    add("mov_b#", "x=x", |x, _| Quiet(x.a));
    add("cmov_b#", "x=x", |x, _| {
        Quiet(if x.scc { x.a } else { x.d })
    });
    add("cselect_b#", "x=xx", |x, _| {
        Quiet(if x.scc { x.a } else { x.b })
    });
    add("not_b#", "x=x", |x, _| Tested(!x.a));
    add("brev_b#", "x=x", |x, w| {
        Quiet(x.a.reverse_bits() >> (64 - w))
    });
    add("lshl_b#", "x=xw", |x, w| Tested(x.a << position(x.b, w)));
    add("lshr_b#", "x=xw", |x, w| Tested(x.a >> position(x.b, w)));
    add("ashr_i#", "x=xw", |x, w| {
        Tested((signed(x.a, w) >> position(x.b, w)) as u64)
    });
    add("bfm_b#", "x=ww", |x, w| {
        Quiet(low_bits(position(x.a, w)) << position(x.b, w))
    });
    add("bfe_u#", "x=xw", |x, w| {
        Tested(x.a >> position(x.b, w) & low_bits(field_width(x, w)))
    });
    add("bfe_i#", "x=xw", |x, w| match field_width(x, w) {
        0 => Tested(0),
        field => Tested(signed((signed(x.a, w) >> position(x.b, w)) as u64, field) as u64),
    });
    add("bcnt1_i32_b#", "w=x", |x, _| {
        Tested(x.a.count_ones().into())
    });
    add("bcnt0_i32_b#", "w=x", |x, w| {
        Tested((w - x.a.count_ones()).into())
    });
    add("ff1_i32_b#", "w=x", |x, _| Quiet(first_from_bottom(x.a)));
    add("ff0_i32_b#", "w=x", |x, w| {
        Quiet(first_from_bottom(!x.a & low_bits(w)))
    });
    add("flbit_i32_b#", "w=x", |x, w| Quiet(first_from_top(x.a, w)));
    add("bitset0_b#", "x=w", |x, w| {
        Quiet(x.d & !(1 << position(x.a, w)))
    });
    add("bitset1_b#", "x=w", |x, w| {
        Quiet(x.d | 1 << position(x.a, w))
    });
    add("bitcmp0_b#", "=xw", |x, w| {
        Flag(x.a >> position(x.b, w) & 1 == 0)
    });
    add("bitcmp1_b#", "=xw", |x, w| {
        Flag(x.a >> position(x.b, w) & 1 == 1)
    });
    add("wqm_b#", "x=x", |x, _| {
        Tested((0..16).map(|i| (any_in_quad(x.a, i) * 15) << (i * 4)).sum())
    });
    add("quadmask_b#", "x=x", |x, _| {
        Tested((0..16).map(|i| any_in_quad(x.a, i) << i).sum())
    });
    for (name, logic) in LOGIC {
        let signature = format!("{letter}={letter}{letter}");
        t.add(&format!("s_{name}_b{width}"), &signature, move |x| {
            Tested(logic(x.a, x.b))
        });
    }
}

fn compares(t: &mut Table) {
    for (index, name) in FLOAT_COMPARES.iter().enumerate().take(7) {
        let holds = move |a: i128, b: i128| Flag(compare_holds(index, a.partial_cmp(&b)));
        t.add(&format!("s_cmp_{name}_u32"), "=ww", move |x| {
            holds(x.a.into(), x.b.into())
        });
        t.add(&format!("s_cmp_{name}_u64"), "=ll", move |x| {
            holds(x.a.into(), x.b.into())
        });
        t.add(&format!("s_cmp_{name}_i32"), "=ww", move |x| {
            holds(word(x.a).into(), word(x.b).into())
        });
        t.add(&format!("s_cmpk_{name}_u32"), "=ek", move |x| {
            holds(x.a.into(), x.b.into())
        });
        t.add(&format!("s_cmpk_{name}_i32"), "=ek", move |x| {
            holds(word(x.a).into(), signed(x.b, 16).into())
        });
    }
}

fn floats(t: &mut Table, width: u32, letter: char) {
    let [one, two] = [
        format!("{letter}={letter}"),
        format!("{letter}={letter}{letter}"),
    ];
    let mut add = |name: &str, signature: &str, model: fn(f64, f64) -> f64| {
        t.add(&format!("s_{name}_f{width}"), signature, move |x| {
            Quiet(float_bits(model(real(x.a, width), real(x.b, width)), width))
        });
    };
    add("add", &two, |a, b| a + b);
    add("sub", &two, |a, b| a - b);
    add("mul", &two, |a, b| a * b);
    add("min", &two, least);
    add("max", &two, greatest);
    add("minimum", &two, minimum);
    add("maximum", &two, maximum);
    add("floor", &one, |a, _| a.floor());
    add("ceil", &one, |a, _| a.ceil());
    add("trunc", &one, |a, _| a.trunc());
    add("rndne", &one, |a, _| a.round_ties_even());
    t.add(&format!("s_fmac_f{width}"), &two, move |x| {
        let [a, b, d] = [x.a, x.b, x.d].map(|bits| real(bits, width));
        Quiet(float_bits(fused(a, b, d, width), width))
    });
    for (index, name) in FLOAT_COMPARES.iter().enumerate() {
        t.add(&format!("s_cmp_{name}_f{width}"), &two[1..], move |x| {
            Flag(compare_holds(
                index,
                real(x.a, width).partial_cmp(&real(x.b, width)),
            ))
        });
    }
    for (name, function) in APPROXIMATE {
        t.add(&format!("v_s_{name}_f{width}"), &one, move |x| {
            Quiet(float_bits(
                approximate(function, real(x.a, width), width),
                width,
            ))
        });
        t.0.last_mut().unwrap().leeway = approximate_leeway(name, width);
    }
}

fn conversions(t: &mut Table) {
    t.add("s_cvt_f32_i32", "f=w", |x| {
        Quiet(float_bits(word(x.a) as f64, 32))
    });
    t.add("s_cvt_f32_u32", "f=w", |x| {
        Quiet(float_bits(x.a as f64, 32))
    });
    t.add("s_cvt_i32_f32", "w=f", |x| {
        Quiet(real(x.a, 32) as i32 as u64)
    });
    t.add("s_cvt_u32_f32", "w=f", |x| {
        Quiet((real(x.a, 32) as u32).into())
    });
    t.add("s_cvt_f16_f32", "h=f", |x| {
        Quiet(float_bits(real(x.a, 32), 16))
    });
    t.add("s_cvt_f32_f16", "f=h", |x| {
        Quiet(float_bits(real(x.a, 16), 32))
    });
    t.add("s_cvt_hi_f32_f16", "f=H", |x| {
        Quiet(float_bits(real(x.a >> 16, 16), 32))
    });
    t.add("s_cvt_pk_rtz_f16_f32", "H=ff", |x| {
        Quiet(half_towards_zero(real(x.a, 32)) | half_towards_zero(real(x.b, 32)) << 16)
    });
}

fn exec_updates(cases: &mut Vec<Case>, wave: u32) {
    for (name, logic) in LOGIC {
        for (kind, saves_old) in [("saveexec", true), ("wrexec", false)] {
            let text = format!(
                "s_{name}_{kind}_b{wave} {}, {}",
                scalar_name(D, wave),
                scalar_name(A, wave)
            );
            cases.push(Case::new(text, [Type('l'); 4], move |state| {
                let old = state.exec;
                state.exec = logic(state.s[A], old) & low_bits(wave);
                state.scc = state.exec != 0;
                insert(
                    &mut state.s[D],
                    if saves_old { old } else { state.exec },
                    0,
                    wave,
                );
            }));
        }
    }
}
