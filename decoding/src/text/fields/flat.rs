//! A shortcut for the JSON that collectors write, one object to a message: no spaces, escapes or nesting.
//!
//! It takes a third of the general parser's time. It gives up on anything else, and leaves the verdict to that parser.

use super::names::Field;
use super::{Fields, Value};

impl<'a> Fields<'a> {
    pub fn from_flat_json(json: &'a [u8]) -> Option<Self> {
        let (mut rest, mut fields) =
            (str::from_utf8(json).ok()?.trim_ascii_end().strip_prefix('{')?, Self::default());
        loop {
            let is_of_key = |byte| matches!(byte, b'a'..=b'z' | b'_' | b'0'..=b'9');
            let (key, after) = span(rest.strip_prefix('"')?, is_of_key);
            let (value, after) = value(after.strip_prefix("\":")?)?;
            if let Some(field) = Field::named(key) {
                fields.set(field, value?.trimmed());
            }
            match after.strip_prefix(',') {
                Some(next) => rest = next,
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

fn whole(text: &str) -> Option<(u64, &str)> {
    let (digits, rest) = span(text, |byte| byte.is_ascii_digit());
    (digits.len() == 1 || !digits.starts_with('0')).then_some((digits.parse().ok()?, rest))
}

/// The value, which is none for a list of numbers, and the text after it.
#[inline]
fn value(text: &str) -> Option<(Option<Value<'_>>, &str)> {
    if let Some(inside) = text.strip_prefix('"') {
        let (content, rest) = span(inside, |byte| !matches!(byte, b'"' | b'\\' | ..b' '));
        return Some((Some(Value::Text(content.into())), rest.strip_prefix('"')?));
    }
    if let Some(inside) = text.strip_prefix('[') {
        let (numbers, rest) = span(inside, |byte| byte != b']');
        let is_list =
            numbers.is_empty() || numbers.split(',').all(|number| matches!(whole(number), Some((_, ""))));
        return Some((None, rest.strip_prefix(']').filter(|_| is_list)?));
    }
    whole(text).map(|(number, rest)| (Some(Value::Whole(number)), rest))
}

impl Value<'_> {
    fn trimmed(self) -> Self {
        match self {
            Self::Text(std::borrow::Cow::Borrowed(text)) => Self::Text(text.trim().into()),
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_it_reads_the_general_parser_reads_alike() {
        let good = r#"{"type":"IPFIX","bytes":120,"src_addr":" 10.0.0.1","as_path":[1,20],"x":[],"proto":"é","dp":0}"#.as_bytes();
        let (mut variants, mut read) = (vec![good.to_vec()], 0);
        for place in 0..good.len() {
            variants.push([&good[..place], &good[place + 1..]].concat());
            variants.extend((0..=255).map(|byte| [&good[..place], &[byte], &good[place + 1..]].concat()));
        }
        for json in &variants {
            if let Some(flat) = Fields::from_flat_json(json) {
                assert_eq!(format!("{:?}", flat.0), format!("{:?}", Fields::from_json(json).unwrap().0));
                read += 1;
            }
        }
        assert!(
            Fields::from_flat_json(good).is_some() && (1_000..variants.len() / 2).contains(&read),
            "{read}"
        );
    }
}
