//! Puts v9 and IPFIX datagrams together from their parts, for synthetic traffic and for tests.

use flowseer_schemas::Second;

/// An element's number, value and length. Numbers from 0x1_0000 on are those of the reverse direction.
pub type Field = (u32, u128, usize);

/// Appends the low `length` bytes of each value.
pub fn put(out: &mut Vec<u8>, fields: &[(u128, usize)]) {
    fields.iter().for_each(|&(value, length)| out.extend_from_slice(&value.to_be_bytes()[16 - length..]));
}

pub fn set(id: u16, body: &[u8]) -> Vec<u8> {
    [&id.to_be_bytes(), &(body.len() as u16 + 4).to_be_bytes(), body].concat()
}

/// A template record, which goes into set 0 of v9 or set 2 of IPFIX.
pub fn template(id: u16, fields: &[Field]) -> Vec<u8> {
    let mut body = Vec::new();
    put(&mut body, &[(id.into(), 2), (fields.len() as u128, 2)]);
    for &(number, _, length) in fields {
        match number {
            ..0x1_0000 => put(&mut body, &[(number.into(), 2), (length as u128, 2)]),
            _ => put(&mut body, &[((number | 0x8000).into(), 2), (length as u128, 2), (29_305, 4)]),
        }
    }
    body
}

pub fn record(out: &mut Vec<u8>, fields: &[Field]) {
    fields.iter().for_each(|&(_, value, length)| put(out, &[(value, length)]));
}

/// A set with one record.
pub fn data(id: u16, fields: &[Field]) -> Vec<u8> {
    let mut body = Vec::new();
    record(&mut body, fields);
    set(id, &body)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    pub exported: Second,
    pub uptime: u32,
    pub sequence: u32,
    pub domain: u32,
}

impl Header {
    pub fn v9(self, count: usize, sets: &[Vec<u8>]) -> Vec<u8> {
        self.after(&[(9, 2), (count as u128, 2), (self.uptime.into(), 4)], sets)
    }

    pub fn ipfix(self, sets: &[Vec<u8>]) -> Vec<u8> {
        self.after(&[(10, 2), (16 + sets.iter().map(Vec::len).sum::<usize>() as u128, 2)], sets)
    }

    fn after(self, start: &[(u128, usize)], sets: &[Vec<u8>]) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, start);
        put(&mut out, &[(self.exported.0 as u128, 4), (self.sequence.into(), 4), (self.domain.into(), 4)]);
        sets.iter().for_each(|set| out.extend_from_slice(set));
        out
    }

    /// A v9 datagram with one record and its template.
    pub fn v9_record(self, fields: &[Field]) -> Vec<u8> {
        self.v9(2, &[set(0, &template(256, fields)), data(256, fields)])
    }

    pub fn ipfix_record(self, fields: &[Field]) -> Vec<u8> {
        self.ipfix(&[set(2, &template(256, fields)), data(256, fields)])
    }

    /// An options record and its template. The first field is the scope.
    pub fn ipfix_options(self, fields: &[Field]) -> Vec<u8> {
        let mut definition = template(300, fields);
        definition.splice(4..4, [0, 1]);
        self.ipfix(&[set(3, &definition), data(300, fields)])
    }
}
