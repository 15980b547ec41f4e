//! Follows the frames that a client sends, to tell what tungstenite holds of them.
//!
//! Its read buffer keeps the size of the largest frame, and can be dropped only between messages.

use std::io::Cursor;

use tokio_tungstenite::tungstenite::protocol::frame::{FrameHeader, coding::OpCode};

use crate::connection::Input;

const LONGEST_HEADER: usize = 14;

#[derive(Default)]
pub(super) struct Framing {
    header: [u8; LONGEST_HEADER],
    header_len: u8,
    payload_left: u64,
    is_inside_message: bool,
    /// The largest frame, as its header gave it.
    grown_to: u64,
    /// The fragments of the message under way, which are gathered beside the buffer.
    gathered: u64,
}

impl Framing {
    pub fn follow(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.payload_left.min(bytes.len() as u64);
            self.payload_left -= skipped;
            let Some((&byte, rest)) = bytes[skipped as usize..].split_first() else { return };
            bytes = rest;
            // Only a malformed header is longer, and tungstenite ends the connection for that.
            let Some(place) = self.header.get_mut(usize::from(self.header_len)) else { return };
            (*place, self.header_len) = (byte, self.header_len + 1);
            let mut header = Cursor::new(&self.header[..self.header_len.into()]);
            if let Ok(Some((header, length))) = FrameHeader::parse(&mut header) {
                (self.header_len, self.payload_left) = (0, length);
                self.grown_to = self.grown_to.max(length);
                if let OpCode::Data(_) = header.opcode {
                    let is_fragment = self.is_inside_message || !header.is_final;
                    let earlier = if self.is_inside_message { self.gathered } else { 0 };
                    self.gathered = if is_fragment { earlier.saturating_add(length) } else { 0 };
                    self.is_inside_message = !header.is_final;
                }
            }
        }
    }

    pub fn input(&self) -> Input {
        let is_begun = self.header_len > 0 || self.payload_left > 0 || self.is_inside_message;
        let bytes = self.grown_to.saturating_add(if is_begun { self.gathered } else { 0 });
        // A header that claims more than this has been refused, and nothing set aside for it.
        Input { bytes: bytes.min(u32::MAX.into()) as usize, is_begun }
    }
}

#[cfg(test)]
mod tests {
    use tokio_tungstenite::tungstenite::protocol::frame::coding::{Control, Data};

    use super::*;

    #[test]
    fn a_message_is_under_way_until_its_last_byte() {
        let mut wire = Vec::new();
        for (opcode, is_final, length) in [
            (OpCode::Data(Data::Text), false, 70_000),
            (OpCode::Control(Control::Ping), true, 0),
            (OpCode::Data(Data::Continue), true, 200),
        ] {
            let header =
                FrameHeader { opcode, is_final, mask: Some([1; 4]), ..FrameHeader::default() };
            header.format(length as u64, &mut wire).unwrap();
            wire.resize(wire.len() + length, 0x81);
        }
        for piece in [1, 7, 512, wire.len()] {
            let mut framing = Framing::default();
            let follow = |bytes| {
                framing.follow(bytes);
                framing.input().is_begun
            };
            let begun: Vec<_> = wire.chunks(piece).map(follow).collect();
            assert_eq!(begun.iter().position(|&is_begun| !is_begun), Some(begun.len() - 1));
        }
    }
}
