//! Declarations of variables, parameters and registers.

use super::expression::{Addresses, Constant, expression};
use super::tokens::Tokens;
use crate::image::ParamKind;
use anyhow::{Result, bail, ensure};

const MAX_DIMENSIONS: usize = 32;
/// For `x<9>` in memory. Registers have no such limit.
const MAX_NUMBERED: u64 = 256;

#[derive(Clone, Default)]
pub struct Variable<'a> {
    pub name: &'a str,
    pub is_extern: bool,
    /// Such as `.global`, `.param` or `.reg`.
    pub space: &'a str,
    /// Such as `.u32`.
    pub element: &'a str,
    pub element_bytes: u64,
    /// An array's lengths, the outermost first and a vector's last. 0 for one that is not stated.
    pub lengths: Vec<u64>,
    /// For `%r<9>`, how many variables that declares.
    pub numbered: Option<u64>,
    pub initializer: &'a [u8],
    is_pointer: bool,
    align: Option<u64>,
    vector_length: Option<u64>,
}

impl<'a> Variable<'a> {
    /// Reads a space, attributes, a type, a name and any array bounds.
    pub fn read(tokens: &mut Tokens<'a>) -> Result<Self> {
        Self::attributes(tokens)?.named(tokens)
    }

    /// Reads a whole statement, which may declare several.
    pub fn read_all(tokens: &mut Tokens<'a>) -> Result<Vec<Self>> {
        let (common, mut all) = (Self::attributes(tokens)?, Vec::new());
        loop {
            let variable = all.push_mut(common.clone().named(tokens)?);
            if tokens.accept("=") {
                variable.initializer = tokens.initializer()?;
            }
            if !tokens.accept(",") {
                return tokens.require(";").map(|()| all);
            }
        }
    }

    /// Reads a list in parentheses, if one comes next.
    pub fn read_list(tokens: &mut Tokens<'a>) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        if !tokens.accept("(") || tokens.accept(")") {
            return Ok(all);
        }
        loop {
            all.push(Self::read(tokens)?);
            match tokens.expect()? {
                "," => {}
                ")" => return Ok(all),
                other => bail!("`{other:.40}` stands where `,` or `)` belongs"),
            }
        }
    }

    fn attributes(tokens: &mut Tokens<'a>) -> Result<Self> {
        let mut variable = Self {
            element_bytes: 1,
            ..Self::default()
        };
        while tokens.rest().starts_with(b".") {
            match tokens.expect()? {
                // After `.ptr`, the alignment is that of what the pointer points to.
                ".align" if variable.is_pointer => _ = tokens.number()?,
                ".align" => variable.align = Some(tokens.number()?),
                space @ (".reg" | ".global" | ".const" | ".shared" | ".local" | ".param")
                    if !variable.is_pointer =>
                {
                    variable.space = space
                }
                ".ptr" => variable.is_pointer = true,
                ".attribute" => _ = tokens.parentheses()?,
                ".v2" => variable.vector_length = Some(2),
                ".v4" => variable.vector_length = Some(4),
                ".v8" => variable.vector_length = Some(8),
                token => {
                    if let Some(bytes) = type_bytes(token) {
                        (variable.element, variable.element_bytes) = (token, bytes);
                    }
                }
            }
        }
        Ok(variable)
    }

    fn named(mut self, tokens: &mut Tokens<'a>) -> Result<Self> {
        self.name = tokens.name()?;
        if tokens.accept("<") {
            self.numbered = Some(tokens.number()?);
            tokens.require(">")?;
        }
        while self.lengths.len() < MAX_DIMENSIONS && tokens.accept("[") {
            self.lengths.push(match tokens.peek() {
                Some("]") => 0,
                _ => expression(tokens, &|_, _| None)?.integer()?,
            });
            tokens.require("]")?;
        }
        self.lengths.extend(self.vector_length);
        Ok(self)
    }

    /// How many variables it declares.
    pub fn count(&self) -> Result<u32> {
        match self.numbered.unwrap_or(1) {
            count @ ..=MAX_NUMBERED => Ok(count as u32),
            _ => bail!(
                "`{:.200}` stands for more than {MAX_NUMBERED} variables",
                self.name
            ),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.space == ".shared"
    }

    /// 0 for an array of unstated length.
    pub fn bytes(&self) -> u64 {
        self.bytes_within(0)
    }

    /// The size of what so many indices select.
    fn bytes_within(&self, indices: usize) -> u64 {
        let lengths = self.lengths.iter().skip(indices);
        lengths.fold(self.element_bytes, |bytes, &length| {
            bytes.saturating_mul(length)
        })
    }

    pub fn alignment(&self) -> u64 {
        (self.align).unwrap_or(self.element_bytes * self.vector_length.unwrap_or(1))
    }

    /// The most that it adds to a layout, with the padding before it.
    pub fn most_bytes(&self) -> u64 {
        match self.bytes() {
            0 => 0,
            bytes => (bytes.saturating_add(self.alignment().max(1) - 1))
                .saturating_mul(self.numbered.unwrap_or(1)),
        }
    }

    pub(super) fn param_kind(&self) -> ParamKind {
        match self.element {
            _ if self.is_pointer => ParamKind::Pointer,
            _ if !self.lengths.is_empty() => ParamKind::Value,
            ".f16" | ".bf16" | ".f32" | ".f64" => ParamKind::Float,
            ".u8" | ".s8" | ".u16" | ".s16" | ".u32" | ".s32" => ParamKind::Integer,
            // A 64-bit integer is how most compilers declare a pointer.
            _ if self.element_bytes == 8 => ParamKind::Unknown,
            _ => ParamKind::Value,
        }
    }

    /// Gives `put` the offset and the bytes of each element of the initialiser. Returns the variable's size, which
    /// the initialiser settles if the declaration does not.
    pub fn initialise(&self, addresses: Addresses, mut put: impl FnMut(u64, &[u8])) -> Result<u64> {
        let (mut tokens, mut offset) = (Tokens::new(self.initializer), 0);
        // The fields of a texture's or a sampler's initialiser are no bytes.
        while !tokens.rest().is_empty() && !self.element.ends_with("ref") {
            // The manual has a short inner list padded with zeros, but ptxas goes on with the next value.
            if tokens.accept("{") {
                continue;
            }
            if !tokens.accept("}") {
                let bits = self.bits_of(expression(&mut tokens, addresses)?);
                ensure!(
                    self.bytes() == 0 || offset < self.bytes(),
                    "it has more values than fit"
                );
                put(offset, &bits.to_le_bytes()[..self.element_bytes as usize]);
                offset += self.element_bytes;
            }
            if !matches!(tokens.rest().first(), None | Some(b'}')) {
                tokens.require(",")?;
            }
        }
        let whole_rows = offset.checked_next_multiple_of(self.bytes_within(1));
        Ok(self.bytes().max(whole_rows.unwrap_or(offset)))
    }

    fn bits_of(&self, value: Constant) -> u128 {
        match (value, self.element, self.element_bytes) {
            (Constant::Single(bits), _, 4) => bits.into(),
            (Constant::Double(_), _, 4) | (_, ".f32", _) => (value.real() as f32).to_bits().into(),
            (Constant::Double(_) | Constant::Single(_), ..) | (_, ".f64", _) => {
                value.real().to_bits().into()
            }
            (Constant::Signed(value), ..) => value as u128,
            (Constant::Unsigned(value), ..) => value.into(),
        }
    }
}

/// The variables of a space that a function's body declares. Text that only looks like a declaration gives an error.
pub fn declared_in<'a>(
    body: &'a [u8],
    space: &'static str,
) -> impl Iterator<Item = Result<Vec<Variable<'a>>>> {
    // In an instruction, such as `ld.shared.u32`, the word follows a name.
    let is_declaration = move |&at: &usize| {
        body[..at]
            .last()
            .is_none_or(|byte| !byte.is_ascii_alphanumeric())
    };
    let declarations = memchr::memmem::find_iter(body, space).filter(is_declaration);
    declarations.map(move |at| Variable::read_all(&mut Tokens::new(&body[at..])))
}

fn type_bytes(token: &str) -> Option<u64> {
    match token {
        ".b8" | ".u8" | ".s8" | ".pred" => Some(1),
        ".b16" | ".u16" | ".s16" | ".f16" | ".bf16" => Some(2),
        ".b32" | ".u32" | ".s32" | ".f32" | ".f16x2" | ".bf16x2" => Some(4),
        ".b64" | ".u64" | ".s64" | ".f64" | ".texref" | ".samplerref" | ".surfref" => Some(8),
        ".b128" => Some(16),
        _ => None,
    }
}
