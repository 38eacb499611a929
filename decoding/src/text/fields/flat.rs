//! A shortcut for the JSON that collectors write, one object to a message: no spaces, escapes or nesting.
//!
//! It gives up on anything else, and leaves the verdict to that parser.

use super::names::Field;
use super::{Fields, Value};

const OF_KEYS: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < table.len() {
        (table[byte], byte) = (matches!(byte as u8, b'a'..=b'z' | b'_' | b'0'..=b'9'), byte + 1);
    }
    table
};

/// goflow2 writes some 50 keys. Keys past these limits are read, and not remembered.
const MAX_KEYS: usize = 256;
const MAX_KEY_BYTES: usize = 64;

/// The keys of the last object as they were written, and what they mean. A collector repeats them in every message.
#[derive(Default)]
pub struct KeyOrder(Vec<(Box<str>, Option<Field>)>);

impl KeyOrder {
    /// Reads an object's key number `place`. Returns the text after its colon too.
    #[inline]
    fn read<'a>(&mut self, place: usize, text: &'a str) -> Option<(Option<Field>, &'a str)> {
        let repeated = self.0.get(place).and_then(|(key, field)| Some((*field, text.strip_prefix(&**key)?)));
        repeated.or_else(|| self.learn(place, text))
    }

    fn learn<'a>(&mut self, place: usize, text: &'a str) -> Option<(Option<Field>, &'a str)> {
        let (name, after) = span(text.strip_prefix('"')?, |byte| OF_KEYS[usize::from(byte)]);
        let field = Field::named(name);
        let after = after.strip_prefix("\":")?;
        if place < MAX_KEYS && name.len() <= MAX_KEY_BYTES {
            self.0.truncate(place);
            self.0.push((text[..text.len() - after.len()].into(), field));
        }
        Some((field, after))
    }
}

enum Token<'a> {
    Text(&'a str),
    Digits(&'a str),
    /// Of whole numbers.
    List,
}

impl<'a> Fields<'a> {
    pub fn from_flat_json(json: &'a [u8], keys: &mut KeyOrder) -> Option<Self> {
        let mut rest = str::from_utf8(json).ok()?.trim_ascii_end().strip_prefix('{')?;
        let mut fields = Self::default();
        let mut place = 0;
        loop {
            let (field, after) = keys.read(place, rest)?;
            let (value, after) = token(after)?;
            if let Some(field) = field {
                let value = match value {
                    Token::Text(text) => Value::Text(text.trim().into()),
                    Token::Digits(digits) => Value::Whole(digits.parse().ok()?),
                    Token::List => return None,
                };
                fields.set(field, value);
            }
            match after.strip_prefix(',') {
                Some(next) => (rest, place) = (next, place + 1),
                None => return (after == "}").then_some(fields),
            }
        }
    }
}

/// Cuts the text before the first byte that does not belong. All bytes beyond ASCII have to be judged alike.
#[inline]
fn span(text: &str, belongs: impl Fn(u8) -> bool) -> (&str, &str) {
    text.split_at(text.bytes().position(|byte| !belongs(byte)).unwrap_or(text.len()))
}

#[inline]
fn digits(text: &str) -> Option<(&str, &str)> {
    let (digits, rest) = span(text, |byte| byte.is_ascii_digit());
    matches!(digits.as_bytes(), [_] | [b'1'..=b'9', ..]).then_some((digits, rest))
}

/// With the text after it.
#[inline]
fn token(text: &str) -> Option<(Token<'_>, &str)> {
    if let Some(inside) = text.strip_prefix('"') {
        let (content, rest) = span(inside, |byte| !matches!(byte, b'"' | b'\\' | ..b' '));
        return Some((Token::Text(content), rest.strip_prefix('"')?));
    }
    if let Some(inside) = text.strip_prefix('[') {
        let (numbers, rest) = span(inside, |byte| byte != b']');
        let is_list =
            numbers.is_empty() || numbers.split(',').all(|number| matches!(digits(number), Some((_, ""))));
        return Some((Token::List, rest.strip_prefix(']').filter(|_| is_list)?));
    }
    digits(text).map(|(digits, rest)| (Token::Digits(digits), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_it_reads_the_general_parser_reads_alike() {
        let good = r#"{"type":"IPFIX","bytes":120,"src_addr":" 10.0.0.1","as_path":[1,20],"x":[],"proto":"é","dp":0}"#.as_bytes();
        let mut variants = vec![good.to_vec()];
        let mut read = 0;
        for place in 0..good.len() {
            variants.push([&good[..place], &good[place + 1..]].concat());
            variants.extend((0..=255).map(|byte| [&good[..place], &[byte], &good[place + 1..]].concat()));
        }
        let keys = &mut KeyOrder::default();
        for json in &variants {
            if let Some(flat) = Fields::from_flat_json(json, keys) {
                assert_eq!(format!("{:?}", flat.0), format!("{:?}", Fields::from_json(json).unwrap().0));
                read += 1;
            }
        }
        assert!(
            Fields::from_flat_json(good, keys).is_some() && (1_000..variants.len() / 2).contains(&read),
            "{read}"
        );
    }
}
