//! Constant expressions, which have C's operators and are worked out in 64 bits.

use super::tokens::{Tokens, integer};
use anyhow::{Context, Result, bail, ensure};

const MAX_DEPTH: usize = 64;

/// From the loosest to the tightest. One that starts with another comes before it.
const OPERATORS: [(&str, u8); 18] = [
    ("||", 1),
    ("&&", 2),
    ("|", 3),
    ("^", 4),
    ("&", 5),
    ("==", 6),
    ("!=", 6),
    ("<<", 8),
    (">>", 8),
    ("<=", 7),
    (">=", 7),
    ("<", 7),
    (">", 7),
    ("+", 9),
    ("-", 9),
    ("*", 10),
    ("/", 10),
    ("%", 10),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Constant {
    Signed(i64),
    Unsigned(u64),
    /// The bits of a `0f` literal.
    Single(u32),
    Double(f64),
}

impl Constant {
    pub fn integer(self) -> Result<u64> {
        match self {
            Self::Signed(value) => Ok(value as u64),
            Self::Unsigned(value) => Ok(value),
            _ => bail!("a floating-point number stands where an integer belongs"),
        }
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Signed(value) => value as f64,
            Self::Unsigned(value) => value as f64,
            Self::Single(bits) => f32::from_bits(bits).into(),
            Self::Double(value) => value,
        }
    }
}

/// Gives the address of a name: in its own space, or the generic one if the flag is set.
pub type Addresses<'a> = &'a dyn Fn(&str, bool) -> Option<u64>;

pub fn expression(tokens: &mut Tokens, addresses: Addresses) -> Result<Constant> {
    Reader { tokens, addresses }.choice(0)
}

struct Reader<'a, 'text> {
    tokens: &'a mut Tokens<'text>,
    addresses: Addresses<'a>,
}

impl Reader<'_, '_> {
    fn choice(&mut self, depth: usize) -> Result<Constant> {
        let test = self.binary(0, depth)?;
        if !self.tokens.accept("?") {
            return Ok(test);
        }
        let first = self.choice(depth + 1)?;
        self.tokens.require(":")?;
        let second = self.choice(depth + 1)?;
        Ok(if test.integer()? != 0 { first } else { second })
    }

    /// Takes the operators that bind more tightly than `loosest`.
    fn binary(&mut self, loosest: u8, depth: usize) -> Result<Constant> {
        let mut left = self.unary(depth)?;
        while !matches!(self.tokens.rest().first(), Some(b',' | b';' | b']'))
            && let rest = self.tokens.rest()
            && let Some(&(operator, binding)) =
                (OPERATORS.iter()).find(|(operator, _)| rest.starts_with(operator.as_bytes()))
            && binding > loosest
        {
            self.tokens.skip_bytes(operator.len());
            left = apply(operator, left, self.binary(binding, depth + 1)?)?;
        }
        Ok(left)
    }

    fn unary(&mut self, depth: usize) -> Result<Constant> {
        use Constant::{Double, Signed, Single, Unsigned};
        ensure!(
            depth < MAX_DEPTH,
            "an expression is nested more than {MAX_DEPTH} deep"
        );
        let token = self.tokens.compound()?;
        Ok(match token {
            "+" => self.unary(depth + 1)?,
            "-" => match self.unary(depth + 1)? {
                Signed(value) => Signed(value.wrapping_neg()),
                Unsigned(value) => Unsigned(value.wrapping_neg()),
                Single(bits) => Single(bits ^ 1 << 31),
                Double(value) => Double(-value),
            },
            "!" => Signed((self.unary(depth + 1)?.integer()? == 0).into()),
            "~" => Unsigned(!self.unary(depth + 1)?.integer()?),
            "(" if matches!(self.tokens.peek(), Some(".s64" | ".u64")) => {
                let is_signed = self.tokens.next() == Some(".s64");
                self.tokens.require(")")?;
                of_kind(is_signed, self.unary(depth + 1)?.integer()?)
            }
            "(" => self.enclosed(depth)?,
            "WARP_SZ" => Signed(32),
            "generic" if self.tokens.accept("(") => {
                let name = self.tokens.expect()?;
                self.tokens.require(")")?;
                self.address(name, true)?
            }
            _ if token.starts_with(|first: char| first.is_ascii_digit() || first == '.') => {
                let value =
                    literal(token).with_context(|| format!("`{token:.40}` is no number"))?;
                if !self.tokens.accept("(") {
                    return Ok(value);
                }
                // `0xff00(name)` is one byte of an address.
                let (mask, whole) = (value.integer()?, self.enclosed(depth)?.integer()?);
                Unsigned((whole & mask).unbounded_shr(mask.trailing_zeros()))
            }
            _ => self.address(token, false)?,
        })
    }

    fn enclosed(&mut self, depth: usize) -> Result<Constant> {
        let value = self.choice(depth + 1)?;
        self.tokens.require(")")?;
        Ok(value)
    }

    fn address(&self, name: &str, is_generic: bool) -> Result<Constant> {
        let address = (self.addresses)(name, is_generic).map(Constant::Unsigned);
        address.with_context(|| format!("`{name:.200}` stands where a constant belongs"))
    }
}

fn of_kind(is_signed: bool, bits: u64) -> Constant {
    match is_signed {
        true => Constant::Signed(bits as i64),
        false => Constant::Unsigned(bits),
    }
}

fn literal(token: &str) -> Option<Constant> {
    match token.as_bytes() {
        [b'0', b'f' | b'F', ..] => Some(Constant::Single(integer(token)?.try_into().ok()?)),
        [b'0', b'd' | b'D', ..] => Some(Constant::Double(f64::from_bits(integer(token)?))),
        _ => match integer(token) {
            Some(bits) => Some(of_kind(bits >> 63 == 0 && !token.ends_with('U'), bits)),
            None if token.contains(['.', 'e', 'E']) => token.parse().ok().map(Constant::Double),
            None => None,
        },
    }
}

fn apply(operator: &str, left: Constant, right: Constant) -> Result<Constant> {
    use Constant::{Double, Signed};
    let is_signed = matches!((left, right), (Signed(_), Signed(_)));
    let order = match (left.integer(), right.integer()) {
        (Ok(a), Ok(b)) if is_signed => Some((a as i64).cmp(&(b as i64))),
        (Ok(a), Ok(b)) => Some(a.cmp(&b)),
        _ => match (operator, left.real(), right.real()) {
            ("+", a, b) => return Ok(Double(a + b)),
            ("-", a, b) => return Ok(Double(a - b)),
            ("*", a, b) => return Ok(Double(a * b)),
            ("/", a, b) => return Ok(Double(a / b)),
            (_, a, b) => a.partial_cmp(&b),
        },
    };
    let truth = |holds: bool| Ok(Signed(holds.into()));
    match operator {
        "==" => return truth(order.is_some_and(|order| order.is_eq())),
        "!=" => return truth(order.is_none_or(|order| order.is_ne())),
        "<" => return truth(order.is_some_and(|order| order.is_lt())),
        "<=" => return truth(order.is_some_and(|order| order.is_le())),
        ">" => return truth(order.is_some_and(|order| order.is_gt())),
        ">=" => return truth(order.is_some_and(|order| order.is_ge())),
        _ => {}
    }
    let (a, b, is_left_signed) = (left.integer()?, right.integer()?, matches!(left, Signed(_)));
    let count = b.min(64) as u32;
    let bits = match operator {
        "||" => return truth(a != 0 || b != 0),
        "&&" => return truth(a != 0 && b != 0),
        "/" | "%" if b == 0 => bail!("an expression divides by zero"),
        "<<" => return Ok(of_kind(is_left_signed, a.unbounded_shl(count))),
        ">>" if is_left_signed => return Ok(Signed((a as i64).unbounded_shr(count))),
        ">>" => a.unbounded_shr(count),
        "|" => a | b,
        "^" => a ^ b,
        "&" => a & b,
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "*" => a.wrapping_mul(b),
        "/" if is_signed => (a as i64).wrapping_div(b as i64) as u64,
        "/" => a / b,
        _ => a % b,
    };
    Ok(of_kind(is_signed, bits))
}
