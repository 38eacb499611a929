//! Templates: read from the wire, and compiled into the offset of each element that matters.

use flowseer_state::decoder::{Definition, Field, Protocol, Registry};

use super::element::{Element, REVERSE, set_of, standard_for_ciscos};
use super::record::{Records, Slot};
use crate::Fault;
use crate::datagram::wire::Cursor;

pub const FIRST_TEMPLATE_ID: u16 = 256;
const MAX_FIELDS: usize = 1_024;
const VARIABLE_LENGTH: u16 = 0xffff;
const ENTERPRISE_BIT: u16 = 0x8000;
const REVERSE_ENTERPRISE: u32 = 29_305;
const CISCO_ENTERPRISE: u32 = 9;
const INTERFACE_NAME: u16 = 82;
const INTERFACE_DESCRIPTION: u16 = 83;
const IP_SECTION: u16 = 313;
const FRAME_SECTION: u16 = 315;
const ADDRESSES: u64 = set_of(&[Element::SrcV4, Element::DstV4, Element::SrcV6, Element::DstV6]);

fn element_of(Field { registry, number, length }: Field) -> Option<Element> {
    let number = match (registry, number) {
        (Registry::Iana, _) => number.into(),
        (Registry::Enterprise(REVERSE_ENTERPRISE), _) => REVERSE + u32::from(number),
        // The system, an interface and a template (RFC 3954, section 6.1), as IPFIX numbers them.
        (Registry::V9Scope, 1) => 144,
        (Registry::V9Scope, 2) => 10,
        (Registry::V9Scope, 5) => 145,
        (Registry::V9Scope | Registry::Enterprise(_), _) => return None,
    };
    Element::of(number, length)
}

fn ciscos_element_of(Field { registry, number, length }: Field) -> Option<Element> {
    let number = match registry {
        Registry::Iana => number,
        Registry::Enterprise(CISCO_ENTERPRISE) => number | ENTERPRISE_BIT,
        _ => return None,
    };
    Element::of(standard_for_ciscos(number)?, length)
}

/// The start of a sampled packet.
#[derive(Clone, Copy)]
pub enum Section<'a> {
    Frame(&'a [u8]),
    Ip(&'a [u8]),
}

/// Reads the next template of a set, with its id. One with no fields is a withdrawal.
pub fn parse_definition(
    cursor: &mut Cursor<'_>,
    protocol: Protocol,
    options: bool,
) -> Result<(u16, Definition), Fault> {
    let id = cursor.u16()?;
    let count = usize::from(cursor.u16()?);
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
        let number = cursor.u16()?;
        let length = cursor.u16()?;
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
    /// The place of the field with a [`Section`], if there is nothing else to take addresses from.
    section: Option<usize>,
}

impl From<Definition> for Template {
    fn from(definition: Definition) -> Self {
        let mut elements = 0;
        let mut slots = [Slot::default(); Element::COUNT];
        let mut offset = 0;
        let mut run_start = 0;
        let mut runs = Vec::new();
        let standard = definition
            .fields
            .iter()
            .filter_map(|&field| element_of(field))
            .fold(0, |set, element| set | element.bit());
        let has_addresses = standard & ADDRESSES != 0;
        let stand_in = |field| {
            ciscos_element_of(field).filter(|element| !has_addresses && standard & element.bit() == 0)
        };
        for field in &definition.fields {
            if field.length == VARIABLE_LENGTH {
                runs.push((offset - run_start) as usize);
                run_start = offset;
                continue;
            }
            // Of a repeated element the first is the outer header's (RFC 7011, section 8).
            if let Some(element) = element_of(*field)
                .or_else(|| stand_in(*field))
                .filter(|element| elements & element.bit() == 0)
            {
                elements |= element.bit();
                slots[element as usize] =
                    Slot { offset, surplus_bits: 64_u32.saturating_sub(8 * u32::from(field.length)) };
            }
            offset += u32::from(field.length);
        }
        let is_section = |field: &Field| {
            field.registry == Registry::Iana && matches!(field.number, FRAME_SECTION | IP_SECTION)
        };
        let section = definition.fields.iter().position(is_section).filter(|_| elements & ADDRESSES == 0);
        Self { definition, elements, slots, fixed_length: offset as usize, runs, section }
    }
}

impl Template {
    /// Roughly the memory that it takes. It is fixed here, since it decides what is refused.
    pub fn weight(&self) -> usize {
        512 + 16 * self.definition.fields.len()
    }

    /// Whether it is for options that hold a sampling rate.
    pub fn announces_sampling(&self) -> bool {
        use Element::*;
        const RATES: u64 = set_of(&[
            SamplingInterval,
            RandomInterval,
            PacketInterval,
            SamplePopulation,
            SamplingProbability,
        ]);
        self.definition.options && self.elements & RATES != 0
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

    /// The section of each of the set's `count` records. Empty if the template has none.
    pub fn sections<'a>(&self, set: &'a [u8], count: usize) -> Result<Vec<Section<'a>>, Fault> {
        let Some(wanted) = self.section else { return Ok(Vec::new()) };
        let is_frame = self.definition.fields[wanted].number == FRAME_SECTION;
        Ok(self
            .values(wanted, set, count)?
            .into_iter()
            .map(if is_frame { Section::Frame } else { Section::Ip })
            .collect())
    }

    /// For options that name interfaces: each record's interface, and its name or else its description.
    pub fn interface_names<'a>(&self, set: &'a [u8]) -> Result<Vec<(u32, &'a [u8])>, Fault> {
        let place = |number| {
            self.definition
                .fields
                .iter()
                .position(|field| (field.registry, field.number) == (Registry::Iana, number))
        };
        let Some(wanted) =
            place(INTERFACE_NAME).or(place(INTERFACE_DESCRIPTION)).filter(|_| self.definition.options)
        else {
            return Ok(Vec::new());
        };
        let mut packed = Vec::new();
        let records = self.records(set, &mut packed)?;
        let numbers = records.numbers(Element::InInterface).or(records.numbers(Element::OutInterface));
        Ok(numbers
            .into_iter()
            .flatten()
            .map(|number| number as u32)
            .zip(self.values(wanted, set, records.count)?)
            .collect())
    }

    /// One field of each of the set's `count` records, whatever its length.
    fn values<'a>(&self, wanted: usize, set: &'a [u8], count: usize) -> Result<Vec<&'a [u8]>, Fault> {
        let mut cursor = Cursor::new(set, "a record");
        let mut values = Vec::with_capacity(count);
        for _ in 0..count {
            for (place, field) in self.definition.fields.iter().enumerate() {
                let value = if field.length == VARIABLE_LENGTH {
                    variable_field(&mut cursor)?
                } else {
                    cursor.take(field.length.into())?
                };
                values.extend((place == wanted).then_some(value));
            }
        }
        Ok(values)
    }

    /// Leaves out the variable-length fields, and returns the number of records.
    fn pack(&self, set: &[u8], packed: &mut Vec<u8>) -> Result<usize, Fault> {
        let mut cursor = Cursor::new(set, "a record");
        let mut count = 0;
        while cursor.rest.len() >= self.fixed_length + self.runs.len() {
            for &run in &self.runs {
                packed.extend_from_slice(cursor.take(run)?);
                variable_field(&mut cursor)?;
            }
            count += 1;
            packed.extend_from_slice(cursor.take(count * self.fixed_length - packed.len())?);
        }
        Ok(count)
    }
}

fn variable_field<'a>(cursor: &mut Cursor<'a>) -> Result<&'a [u8], Fault> {
    let length = match cursor.u8()? {
        255 => cursor.u16()?,
        short => short.into(),
    };
    cursor.take(length.into())
}
