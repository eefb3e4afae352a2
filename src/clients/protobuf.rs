//! Reading and writing the fields of a protocol buffer.

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    FixedWidth,
}

pub struct Message<'a>(Vec<(u64, Field<'a>)>);

impl<'a> Message<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Option<Self> {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let tag = varint(&mut bytes)?;
            let field = match tag & 7 {
                0 => Field::Number(varint(&mut bytes)?),
                1 => bytes.split_off(..8).map(|_| Field::FixedWidth)?,
                2 => {
                    let length = usize::try_from(varint(&mut bytes)?).ok()?;
                    Field::Bytes(bytes.split_off(..length)?)
                }
                5 => bytes.split_off(..4).map(|_| Field::FixedWidth)?,
                _ => return None,
            };
            fields.push((tag >> 3, field));
        }
        Some(Self(fields))
    }

    /// Every string or message with this field number.
    pub fn bytes(&self, wanted: u64) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter_map(move |(number, field)| match field {
            Field::Bytes(bytes) if *number == wanted => Some(*bytes),
            _ => None,
        })
    }

    /// The value for `key` in the map with this field number.
    pub fn entry(&self, map: u64, key: &str) -> Option<&'a [u8]> {
        let mut entries = self.bytes(map).filter_map(Self::parse);
        entries.find(|message| message.bytes(1).next() == Some(key.as_bytes()))?.bytes(2).next()
    }

    /// A number that is not sent is zero.
    pub fn number(&self, wanted: u64) -> u64 {
        let mut values = self.0.iter().filter_map(|(number, field)| match field {
            Field::Number(value) if *number == wanted => Some(*value),
            _ => None,
        });
        values.next_back().unwrap_or(0)
    }
}

/// A message that has this one string. `number` is below 16.
pub fn bytes_field(number: u8, bytes: &[u8]) -> Vec<u8> {
    let (mut message, mut length) = (vec![number << 3 | 2], bytes.len());
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(bytes);
    message
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
