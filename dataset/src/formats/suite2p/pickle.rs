//! Parses the pickle in a `.npy` file of Python objects. A call is only recorded, so nothing runs.
//!
//! `serde-pickle` does not fit: it replaces a NumPy dtype with its state, which lacks the type code,
//! it copies every image in `ops.npy` into memory, and it recurses without a limit on the depth.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use crate::dtype::Encoding;
use crate::formats::npy::read_header;
use crate::storage::{ReadAt, SequentialReader};

/// Longer strings and buffers, such as images, are skipped.
const MAX_STRING_BYTES: u64 = 4096;
const MAX_OPERATIONS: usize = 20_000_000;

/// The index of an object in a [`Pickle`].
pub type ObjectId = usize;

enum Object {
    Number(f64),
    Bytes(Vec<u8>),
    /// A tuple, list or set, or a dictionary's keys and values in turn.
    Sequence(Vec<ObjectId>),
    /// The result of a call, and the state that was then given to it.
    Instance {
        arguments: ObjectId,
        state: Option<ObjectId>,
    },
    Other,
}

#[derive(Default)]
pub struct Pickle {
    objects: Vec<Object>,
    stack: Vec<ObjectId>,
    /// The length of the stack at each open mark.
    marks: Vec<usize>,
    memo: HashMap<u64, ObjectId>,
}

type Input = BufReader<SequentialReader>;

/// Parsing, for protocols 2 to 5.
impl Pickle {
    pub fn from_npy(source: Arc<dyn ReadAt>) -> Result<Self> {
        let (_, offset) = read_header(&*source)?;
        let mut input = BufReader::new(SequentialReader::with_range(source, offset..u64::MAX));
        let mut pickle = Self::default();
        for _ in 0..MAX_OPERATIONS {
            match read_array(&mut input)? {
                [b'.'] => return Ok(pickle),
                [opcode] => pickle.apply_operation(opcode, &mut input)?,
            }
        }
        bail!("it has over 20 million operations")
    }

    /// The comments have the names of Python's `pickletools`.
    fn apply_operation(&mut self, opcode: u8, input: &mut Input) -> Result<()> {
        match opcode {
            // PROTO, FRAME and MARK.
            0x80 => input.seek_relative(1)?,
            0x95 => input.seek_relative(8)?,
            b'(' => self.marks.push(self.stack.len()),
            // BINPUT, LONG_BINPUT and MEMOIZE.
            b'q' | b'r' | 0x94 => {
                let key = match opcode {
                    b'q' => read_unsigned(input, 1)?,
                    b'r' => read_unsigned(input, 4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(key, self.get_top()?);
            }
            // BINGET and LONG_BINGET.
            b'h' | b'j' => {
                let key = read_unsigned(input, if opcode == b'h' { 1 } else { 4 })?;
                let id = self.memo.get(&key);
                self.stack
                    .push(*id.with_context(|| format!("its memo has no entry {key}"))?);
            }
            // APPEND, SETITEM, and then APPENDS, SETITEMS and ADDITEMS.
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let new_items = match opcode {
                    b'a' => self.pop_items(1)?,
                    b's' => self.pop_items(2)?,
                    _ => self.pop_to_mark()?,
                };
                let id = self.get_top()?;
                if let Object::Sequence(items) = &mut self.objects[id] {
                    items.extend(new_items);
                }
            }
            // BUILD.
            b'b' => {
                let new_state = self.pop_items(1)?[0];
                let id = self.get_top()?;
                if let Object::Instance { state, .. } = &mut self.objects[id] {
                    *state = Some(new_state);
                }
            }
            _ => {
                let object = self.create_object(opcode, input)?;
                self.stack.push(self.objects.len());
                self.objects.push(object);
            }
        }
        Ok(())
    }

    fn create_object(&mut self, opcode: u8, input: &mut Input) -> Result<Object> {
        Ok(match opcode {
            // NONE, NEWTRUE and NEWFALSE.
            b'N' | 0x88 | 0x89 => Object::Other,
            // BININT1, BININT2, BININT and BINFLOAT.
            b'K' => Object::Number(read_unsigned(input, 1)? as f64),
            b'M' => Object::Number(read_unsigned(input, 2)? as f64),
            b'J' => Object::Number(i32::from_le_bytes(read_array(input)?).into()),
            b'G' => Object::Number(f64::from_be_bytes(read_array(input)?)),
            // Strings, bytes and large integers, by the size of their length field.
            b'C' | b'U' | 0x8a | 0x8c => read_bytes(input, 1)?,
            b'B' | b'T' | b'X' | 0x8b => read_bytes(input, 4)?,
            0x8d | 0x8e | 0x96 => read_bytes(input, 8)?,
            // EMPTY_TUPLE, EMPTY_LIST, EMPTY_DICT and EMPTY_SET.
            b')' | b']' | b'}' | 0x8f => Object::Sequence(Vec::new()),
            // TUPLE1 to TUPLE3, then TUPLE and FROZENSET.
            0x85..=0x87 => Object::Sequence(self.pop_items(usize::from(opcode - 0x84))?),
            b't' | 0x91 => Object::Sequence(self.pop_to_mark()?),
            // GLOBAL, which has a line each for a module and a name, and STACK_GLOBAL.
            b'c' => {
                input.skip_until(b'\n')?;
                input.skip_until(b'\n')?;
                Object::Other
            }
            0x93 => {
                self.pop_items(2)?;
                Object::Other
            }
            // REDUCE and NEWOBJ.
            b'R' | 0x81 => Object::Instance {
                arguments: self.pop_items(2)?[1],
                state: None,
            },
            _ => bail!("it has the pickle opcode {opcode:#04x}"),
        })
    }

    fn get_top(&self) -> Result<ObjectId> {
        self.stack.last().copied().context("its stack is empty")
    }

    fn pop_items(&mut self, item_count: usize) -> Result<Vec<ObjectId>> {
        let length = self.stack.len();
        ensure!(
            item_count <= length,
            "it needs {item_count} objects from a stack of {length}"
        );
        Ok(self.stack.split_off(length - item_count))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<ObjectId>> {
        let mark = self.marks.pop().context("it lacks a mark")?;
        self.pop_items(self.stack.len().saturating_sub(mark))
    }
}

/// Queries. NumPy pickles a scalar as a call with its dtype and bytes, and an array as an instance
/// whose state ends with its dtype, its order and its bytes or objects.
impl Pickle {
    /// Returns the objects in the file's array.
    pub fn list_elements(&self) -> &[ObjectId] {
        let state = self.stack.last().and_then(|&root| self.get_state(root));
        match state {
            Some(&[.., elements]) => self.get_items(elements),
            _ => &[],
        }
    }

    /// Returns the number, or the numbers in the list or array, that a dictionary has for `key`.
    pub fn find_numbers(&self, dictionary: ObjectId, key: &str) -> Option<Vec<f64>> {
        let (entries, _) = self.get_items(dictionary).as_chunks();
        let &[_, value] = entries
            .iter()
            .find(|&&[name, _]| self.get_bytes(name) == Some(key.as_bytes()))?;
        let Object::Sequence(items) = &self.objects[value] else {
            return self.decode_numbers(value);
        };
        let numbers = items.iter().map(|&item| self.decode_numbers(item)?.pop());
        numbers.collect()
    }

    fn decode_numbers(&self, id: ObjectId) -> Option<Vec<f64>> {
        if let Object::Number(number) = self.objects[id] {
            return Some(vec![number]);
        }
        let (dtype, bytes) = match (self.get_state(id), self.get_arguments(id)?) {
            (Some(&[.., dtype, _, bytes]), _) | (None, &[dtype, bytes]) => (dtype, bytes),
            _ => return None,
        };
        let code = self.get_bytes(*self.get_arguments(dtype)?.first()?)?;
        let byte_order = self.get_bytes(*self.get_state(dtype)?.get(1)?)?;
        let encoding: Encoding = str::from_utf8(&[byte_order, code].concat())
            .ok()?
            .parse()
            .ok()?;
        Some(encoding.decode_f64(self.get_bytes(bytes)?))
    }

    fn get_items(&self, id: ObjectId) -> &[ObjectId] {
        match &self.objects[id] {
            Object::Sequence(items) => items,
            _ => &[],
        }
    }

    fn get_bytes(&self, id: ObjectId) -> Option<&[u8]> {
        match &self.objects[id] {
            Object::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    fn get_arguments(&self, id: ObjectId) -> Option<&[ObjectId]> {
        match self.objects[id] {
            Object::Instance { arguments, .. } => Some(self.get_items(arguments)),
            _ => None,
        }
    }

    fn get_state(&self, id: ObjectId) -> Option<&[ObjectId]> {
        match self.objects[id] {
            Object::Instance { state, .. } => Some(self.get_items(state?)),
            _ => None,
        }
    }
}

fn read_array<const SIZE: usize>(input: &mut Input) -> Result<[u8; SIZE]> {
    let mut bytes = [0; SIZE];
    input.read_exact(&mut bytes).context("it is truncated")?;
    Ok(bytes)
}

fn read_unsigned(input: &mut Input, size_bytes: usize) -> Result<u64> {
    let mut bytes = [0; 8];
    input
        .read_exact(&mut bytes[..size_bytes])
        .context("it is truncated")?;
    Ok(u64::from_le_bytes(bytes))
}

/// Reads a length field of `length_bytes`, and the bytes that it counts.
fn read_bytes(input: &mut Input, length_bytes: usize) -> Result<Object> {
    let length = read_unsigned(input, length_bytes)?;
    if length > MAX_STRING_BYTES {
        let remaining_bytes = input.get_ref().remaining_bytes() + input.buffer().len() as u64;
        ensure!(length <= remaining_bytes, "it is truncated");
        input.seek_relative(length as i64)?;
        return Ok(Object::Other);
    }
    let mut bytes = vec![0; length as usize];
    input.read_exact(&mut bytes).context("it is truncated")?;
    Ok(Object::Bytes(bytes))
}
