//! Templates: read from the wire, and compiled into the offset of each element that matters.

use flowseer_state::decoder::{Definition, Field, Protocol, Registry};

use super::element::{Element, REVERSE};
use super::record::{Records, Slot};
use crate::Fault;
use crate::datagram::wire::Cursor;

pub const FIRST_TEMPLATE_ID: u16 = 256;
const MAX_FIELDS: usize = 1_024;
const VARIABLE_LENGTH: u16 = 0xffff;
const ENTERPRISE_BIT: u16 = 0x8000;
const REVERSE_ENTERPRISE: u32 = 29_305;
const V9_INTERFACE_SCOPE: u16 = 2;

fn element_of(field: Field) -> Option<Element> {
    match field.registry {
        Registry::Iana => Element::of(field.number.into(), field.length),
        Registry::Enterprise(REVERSE_ENTERPRISE) => {
            Element::of(REVERSE + u32::from(field.number), field.length)
        }
        Registry::V9Scope if field.number == V9_INTERFACE_SCOPE && (1..=8).contains(&field.length) => {
            Some(Element::InInterface)
        }
        Registry::V9Scope | Registry::Enterprise(_) => None,
    }
}

/// Reads the next template of a set, with its id. One with no fields is a withdrawal.
pub fn parse_definition(
    cursor: &mut Cursor<'_>,
    protocol: Protocol,
    options: bool,
) -> Result<(u16, Definition), Fault> {
    let (id, count) = (cursor.u16()?, usize::from(cursor.u16()?));
    let (scopes, count) = match (protocol, options) {
        // Here the counts are lengths in bytes, of the scope fields and of the rest.
        (Protocol::V9, true) => (count / 4, count / 4 + usize::from(cursor.u16()?) / 4),
        (Protocol::Ipfix, true) if count > 0 => cursor.u16().map(|_scopes| (0, count))?,
        _ => (0, count),
    };
    if count > MAX_FIELDS {
        return Err(Fault::OverLimit { what: "fields in a template", limit: MAX_FIELDS });
    }
    let field = |index| {
        let (number, length) = (cursor.u16()?, cursor.u16()?);
        Ok(if protocol == Protocol::Ipfix && number & ENTERPRISE_BIT != 0 {
            Field { registry: Registry::Enterprise(cursor.u32()?), number: number & !ENTERPRISE_BIT, length }
        } else {
            Field {
                registry: if index < scopes { Registry::V9Scope } else { Registry::Iana },
                number,
                length,
            }
        })
    };
    let fields = (0..count).map(field).collect::<Result<Vec<_>, Fault>>()?;
    if count > 0 && id < FIRST_TEMPLATE_ID {
        return Err(Fault::Malformed("a template has an id below 256"));
    }
    if count > 0 && fields.iter().all(|field| field.length == 0) {
        return Err(Fault::Malformed("a template describes records of no length"));
    }
    Ok((id, Definition { options, fields }))
}

#[derive(Clone, Debug)]
pub struct Template {
    pub definition: Definition,
    /// The set of elements that it has.
    pub elements: u64,
    slots: [Slot; Element::COUNT],
    /// The length of all fixed-length fields together; the slots point into those alone.
    fixed_length: usize,
    /// The fixed bytes before each variable-length field.
    runs: Vec<usize>,
}

impl From<Definition> for Template {
    fn from(definition: Definition) -> Self {
        let (mut elements, mut slots) = (0, [Slot::default(); Element::COUNT]);
        let (mut offset, mut run_start, mut runs) = (0, 0, Vec::new());
        for field in &definition.fields {
            if field.length == VARIABLE_LENGTH {
                runs.push((offset - run_start) as usize);
                run_start = offset;
                continue;
            }
            // Of a repeated element the first is the outer header's (RFC 7011, section 8).
            if let Some(element) = element_of(*field).filter(|element| elements & element.bit() == 0) {
                elements |= element.bit();
                slots[element as usize] =
                    Slot { offset, surplus_bits: 64_u32.saturating_sub(8 * u32::from(field.length)) };
            }
            offset += u32::from(field.length);
        }
        Self { definition, elements, slots, fixed_length: offset as usize, runs }
    }
}

impl Template {
    /// Roughly the memory that it takes. It is fixed here, since it decides what is refused.
    pub fn weight(&self) -> usize {
        512 + 16 * self.definition.fields.len()
    }

    pub fn has(&self, element: Element) -> bool {
        self.elements & element.bit() != 0
    }

    /// The records of a set. What is too short for a record at its end is padding.
    ///
    /// Their fixed-length fields are copied to `packed`, with room behind them. So any number is one load and a shift.
    #[inline]
    pub fn records<'a>(&'a self, set: &[u8], packed: &'a mut Vec<u8>) -> Result<Records<'a>, Fault> {
        packed.clear();
        let count = if self.runs.is_empty() {
            packed.extend_from_slice(set);
            set.len() / self.fixed_length
        } else {
            self.pack(set, packed)?
        };
        packed.extend([0; 8]);
        Ok(Records {
            elements: self.elements,
            slots: &self.slots,
            bytes: packed,
            length: self.fixed_length,
            count,
        })
    }

    /// Leaves out the variable-length fields, and returns the number of records.
    fn pack(&self, set: &[u8], packed: &mut Vec<u8>) -> Result<usize, Fault> {
        let (mut cursor, mut count) = (Cursor::new(set, "a record"), 0);
        while cursor.rest.len() >= self.fixed_length + self.runs.len() {
            for &run in &self.runs {
                packed.extend_from_slice(cursor.take(run)?);
                let length = match cursor.u8()? {
                    255 => cursor.u16()?,
                    short => short.into(),
                };
                cursor.take(length.into())?;
            }
            count += 1;
            packed.extend_from_slice(cursor.take(count * self.fixed_length - packed.len())?);
        }
        Ok(count)
    }
}
