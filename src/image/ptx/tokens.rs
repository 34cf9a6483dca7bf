//! Splits PTX into words and punctuation, and steps over function bodies.

use anyhow::{Context, Result, bail, ensure};
use memchr::{memchr, memchr2, memchr3, memmem};

#[derive(Clone)]
pub struct Tokens<'a> {
    rest: &'a [u8],
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%')
}

/// How many bytes at the start of the text can be part of a name.
pub fn word_length(text: &[u8]) -> usize {
    text.iter().take_while(|&&byte| is_word_byte(byte)).count()
}

/// The line, counted from 1, that holds the byte at an offset.
pub fn line_of(text: &[u8], offset: usize) -> usize {
    memchr::memchr_iter(b'\n', &text[..offset]).count() + 1
}

impl<'a> Tokens<'a> {
    pub fn new(text: &'a [u8]) -> Self {
        Self { rest: text }
    }

    pub fn peek(&self) -> Option<&'a str> {
        self.clone().next()
    }

    /// Takes the next token if it is this one.
    pub fn accept(&mut self, token: &str) -> bool {
        let found = self.rest().first() == token.as_bytes().first() && self.peek() == Some(token);
        if found {
            self.skip_bytes(token.len());
        }
        found
    }

    /// Takes the next token, which must be this one.
    pub fn require(&mut self, token: &str) -> Result<()> {
        if !self.accept(token) {
            bail!("`{:.40}` stands where `{token}` belongs", self.expect()?);
        }
        Ok(())
    }

    /// The text from the next token on.
    #[inline]
    pub fn rest(&mut self) -> &'a [u8] {
        self.rest = self.rest.trim_ascii_start();
        while self.skip_comment() {
            self.rest = self.rest.trim_ascii_start();
        }
        self.rest
    }

    /// How many bytes follow the last token taken.
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    pub fn skip_bytes(&mut self, count: usize) {
        self.rest = &self.rest[count..];
    }

    pub fn name(&mut self) -> Result<&'a str> {
        let token = self.expect()?;
        let first = token.as_bytes()[0];
        ensure!(
            is_word_byte(first) && !first.is_ascii_digit(),
            "`{token:.40}` stands where a name belongs"
        );
        Ok(token)
    }

    /// The next token, with all that is joined to a word: `ld.shared::cta.u32`, `%tid.x` or `1.5e-3`.
    pub fn compound(&mut self) -> Result<&'a str> {
        let text = self.rest();
        let mut length = word_length(text);
        if length == 0 {
            return self.expect();
        }
        let is_decimal = |number: &[u8]| number.iter().all(|it| matches!(it, b'0'..=b'9' | b'.'));
        loop {
            length += match (&text[..length], &text[length..]) {
                (_, [b'.', ..]) => 1,
                (_, [b':', b':', ..]) => 2,
                ([number @ .., b'e' | b'E'], [b'+' | b'-', ..])
                    if !number.is_empty() && is_decimal(number) =>
                {
                    1
                }
                _ => break,
            };
            length += word_length(&text[length..]);
        }
        self.skip_bytes(length);
        Ok(str::from_utf8(&text[..length])?)
    }

    /// The rest of the line.
    pub fn line(&mut self) -> &'a [u8] {
        let end = memchr(b'\n', self.rest).unwrap_or(self.rest.len());
        let line;
        (line, self.rest) = self.rest.split_at(end);
        line
    }

    /// What has been taken since `start` was the rest.
    fn since(&self, start: &'a [u8]) -> &'a [u8] {
        &start[..start.len() - self.rest.len()]
    }

    /// The text from a `(` to its `)`, or none if something else comes next.
    pub fn parentheses(&mut self) -> Result<&'a [u8]> {
        let start = self.rest();
        let mut depth = usize::from(self.accept("("));
        while depth > 0 {
            match self.expect()? {
                "(" => depth += 1,
                ")" => depth -= 1,
                _ => {}
            }
        }
        Ok(self.since(start))
    }

    /// A list with its braces, or the text up to a `,` or a `;`.
    pub fn initializer(&mut self) -> Result<&'a [u8]> {
        let start = self.rest();
        if self.accept("{") {
            self.block()?;
        }
        while !matches!(self.rest().first(), Some(b',' | b';')) {
            self.expect()?;
        }
        Ok(self.since(start))
    }

    pub fn expect(&mut self) -> Result<&'a str> {
        self.next()
            .context("it is truncated: the text ends inside a declaration")
    }

    pub fn number(&mut self) -> Result<u64> {
        let token = self.expect()?;
        integer(token).with_context(|| format!("`{token:.40}` stands where a number belongs"))
    }

    /// The text up to a `;`, which is taken too.
    pub fn statement(&mut self) -> Result<&'a [u8]> {
        let end = memchr(b';', self.rest).context("it is truncated: a declaration has no `;`")?;
        let text = &self.rest[..end];
        self.rest = &self.rest[end + 1..];
        Ok(text)
    }

    /// The text up to the `}` that matches the `{` just taken.
    pub fn block(&mut self) -> Result<&'a [u8]> {
        let text = self.rest;
        let mut depth = 1_usize;
        while let Some(found) = memchr3(b'{', b'}', b'/', self.rest) {
            let byte = self.rest[found];
            self.rest = &self.rest[found..];
            if byte == b'/' && self.skip_comment() {
                continue;
            }
            self.rest = &self.rest[1..];
            depth = depth + usize::from(byte == b'{') - usize::from(byte == b'}');
            if depth == 0 {
                return Ok(&text[..text.len() - self.rest.len() - 1]);
            }
        }
        bail!("it is truncated: a `{{` is never closed")
    }

    fn skip_comment(&mut self) -> bool {
        let end = match self.rest {
            [b'/', b'/', ..] => memchr(b'\n', self.rest),
            [b'/', b'*', body @ ..] => memmem::find(body, b"*/").map(|end| end + 4),
            _ => return false,
        };
        self.rest = &self.rest[end.unwrap_or(self.rest.len())..];
        true
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = &'a str;

    /// A word, with the dot of a directive; a quoted string; or one other character.
    fn next(&mut self) -> Option<&'a str> {
        let (&first, after) = self.rest().split_first()?;
        let length = match first {
            b'"' => memchr2(b'"', b'\n', after).map_or(after.len(), |end| end + 1),
            _ if first == b'.' || is_word_byte(first) => word_length(after),
            _ => 0,
        };
        let (token, rest) = self.rest.split_at(1 + length);
        self.rest = rest;
        Some(str::from_utf8(token).unwrap_or("?"))
    }
}

/// A decimal, octal or hexadecimal literal, or the bits of a `0f` or `0d` one.
pub fn integer(token: &str) -> Option<u64> {
    let token = token.strip_suffix('U').unwrap_or(token);
    let (digits, radix) = match token.as_bytes() {
        [b'0', b'x' | b'X' | b'f' | b'F' | b'd' | b'D', ..] => (&token[2..], 16),
        [b'0', b'b' | b'B', ..] => (&token[2..], 2),
        [b'0', ..] => (token, 8),
        _ => (token, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}
