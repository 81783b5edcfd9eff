//! AES-256-GCM in chunks, by the STREAM construction. `docs/internals/formats.md` has the layout.

use std::io::{self, Read, Write};
use std::num::NonZeroU32;

use aws_lc_rs::aead::{Aad, LessSafeKey, NONCE_LEN, Nonce};
use secrecy::SecretString;
use secrecy::zeroize::Zeroizing;

use super::{Fault, Result};
use crate::drivers::pki::random;
use crate::drivers::sealed::{self, SALT_LEN};

const MAGIC: &[u8] = b"quorate-backup\n";
const TAG_LEN: usize = 16;
pub const HEADER_LEN: usize = MAGIC.len() + 4 + SALT_LEN + TAG_LEN;
pub const CHUNK: usize = 256 << 10;

/// Each backup has a key of its own, and this keeps the nonces of its parts apart.
#[derive(Clone, Copy)]
pub enum Part {
    Header = 0,
    Snapshot = 1,
    Keys = 2,
    Attachments = 3,
}

fn nonce(part: Part, counter: u64, is_last: bool) -> Nonce {
    let mut bytes = [0; NONCE_LEN];
    bytes[0] = part as u8;
    bytes[3..11].copy_from_slice(&counter.to_be_bytes());
    bytes[11] = is_last.into();
    Nonce::assume_unique_for_key(bytes)
}

/// The last chunk is always short, if need be empty.
pub fn sealed_len(plain: u64) -> u64 {
    plain.saturating_add(HEADER_LEN as u64 + (plain / CHUNK as u64 + 1) * TAG_LEN as u64)
}

/// For one backup. Sealing a part twice with the same one would repeat nonces.
pub struct Cipher {
    header: Vec<u8>,
    key: LessSafeKey,
}

impl Cipher {
    pub fn new(passphrase: &SecretString, rounds: NonZeroU32) -> io::Result<Self> {
        Self::derive(passphrase, rounds, &random())
    }

    fn derive(passphrase: &SecretString, rounds: NonZeroU32, salt: &[u8; SALT_LEN]) -> io::Result<Self> {
        let key = sealed::key(passphrase, rounds, salt);
        let mut header = [MAGIC, &rounds.get().to_be_bytes(), salt].concat();
        // A tag over the header alone tells a wrong passphrase from damage further on.
        let tag = key.seal_in_place_separate_tag(nonce(Part::Header, 0, true), Aad::from(&header), &mut []);
        header.extend(tag.map_err(io::Error::other)?.as_ref());
        Ok(Self { header, key })
    }

    /// The cipher that `file` was sealed with.
    pub fn of(file: &[u8], passphrase: &SecretString) -> Result<Self> {
        let parameters = || {
            let (rounds, rest) = file.get(..HEADER_LEN)?.strip_prefix(MAGIC)?.split_first_chunk()?;
            Some((sealed::read_rounds(*rounds)?, rest.first_chunk()?))
        };
        let (rounds, salt) = parameters().ok_or_else(|| Fault::damaged("its keys have no valid header"))?;
        let cipher = Self::derive(passphrase, rounds, salt)?;
        if file.starts_with(&cipher.header) { Ok(cipher) } else { Err(Fault::WrongPassphrase) }
    }

    /// Passes on each chunk once it is authenticated. Only the result says that none is missing.
    pub fn open(
        &self,
        part: Part,
        context: &[u8],
        mut from: impl Read,
        mut each: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> Result<()> {
        let damage = match part {
            Part::Keys => {
                "its keys are altered, or its manifest is not the one that they were encrypted with"
            }
            Part::Attachments => "its attachments are altered or cut short",
            _ => "its snapshot is altered or cut short",
        };
        let mut chunk = Zeroizing::new(Vec::with_capacity(CHUNK + TAG_LEN));
        from.by_ref().take(HEADER_LEN as u64).read_to_end(&mut chunk)?;
        if *chunk != self.header {
            return Err(Fault::damaged(damage));
        }
        for counter in 0.. {
            chunk.clear();
            let is_last =
                from.by_ref().take((CHUNK + TAG_LEN) as u64).read_to_end(&mut chunk)? < CHUNK + TAG_LEN;
            let plain = self.key.open_in_place(nonce(part, counter, is_last), Aad::from(context), &mut chunk);
            each(plain.map_err(|_| Fault::damaged(damage))?)?;
            if is_last {
                break;
            }
        }
        Ok(())
    }
}

/// Writes one part of a backup. Without a cipher it writes the bytes as they are.
pub struct Sealer<'a, W> {
    cipher: Option<&'a Cipher>,
    part: Part,
    context: &'a [u8],
    to: W,
    chunk: Zeroizing<Vec<u8>>,
    counter: u64,
}

impl<'a, W: Write> Sealer<'a, W> {
    /// What is encrypted can be decrypted only with the same `context`.
    pub fn new(cipher: Option<&'a Cipher>, part: Part, context: &'a [u8], mut to: W) -> io::Result<Self> {
        to.write_all(cipher.map_or(&[], |cipher| &cipher.header))?;
        let chunk = Zeroizing::new(Vec::with_capacity(CHUNK + TAG_LEN));
        Ok(Self { cipher, part, context, to, chunk, counter: 0 })
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some((filling, rest)) = bytes.split_at_checked(CHUNK - self.chunk.len()) {
            self.chunk.extend_from_slice(filling);
            self.seal(false)?;
            bytes = rest;
        }
        self.chunk.extend_from_slice(bytes);
        Ok(())
    }

    pub fn finish_with(mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes)?;
        self.seal(true)
    }

    fn seal(&mut self, is_last: bool) -> io::Result<()> {
        let nonce = nonce(self.part, self.counter, is_last);
        self.counter += 1;
        if let Some(Cipher { key, .. }) = self.cipher {
            key.seal_in_place_append_tag(nonce, Aad::from(self.context), &mut *self.chunk)
                .map_err(io::Error::other)?;
        }
        self.to.write_all(&self.chunk)?;
        self.chunk.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEALED_CHUNK: usize = CHUNK + TAG_LEN;

    fn sealed(length: usize) -> (Vec<u8>, Vec<u8>) {
        let plain: Vec<u8> = (0..length).map(|at| (at % 251) as u8).collect();
        let (cipher, mut file) = (Cipher::new(&"right".into(), NonZeroU32::MIN).unwrap(), Vec::new());
        let mut sealer = Sealer::new(Some(&cipher), Part::Snapshot, b"context", &mut file).unwrap();
        for piece in plain.chunks(100_003) {
            sealer.write(piece).unwrap();
        }
        sealer.finish_with(&[]).unwrap();
        (plain, file)
    }

    fn open_as(file: &[u8], passphrase: &str, part: Part, context: &[u8]) -> Result<Vec<u8>> {
        let mut plain = Vec::new();
        Cipher::of(file, &passphrase.into())?.open(part, context, file, |chunk| plain.write_all(chunk))?;
        Ok(plain)
    }

    fn open(file: &[u8]) -> Result<Vec<u8>> {
        open_as(file, "right", Part::Snapshot, b"context")
    }

    #[test]
    fn any_length_comes_back_and_its_size_is_known_beforehand() {
        for length in [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK] {
            let (plain, file) = sealed(length);
            assert!(open(&file).unwrap() == plain, "{length}");
            assert_eq!(file.len() as u64, sealed_len(length as u64));
        }
        assert_ne!(sealed(9).1, sealed(9).1);
    }

    #[test]
    fn it_opens_only_with_its_passphrase_part_and_context() {
        let (_, file) = sealed(9);
        assert!(matches!(open_as(&file, "wrong", Part::Snapshot, b"context"), Err(Fault::WrongPassphrase)));
        assert!(matches!(open_as(&file, "right", Part::Keys, b"context"), Err(Fault::Damaged(_))));
        assert!(matches!(open_as(&file, "right", Part::Snapshot, b"another"), Err(Fault::Damaged(_))));
    }

    #[test]
    fn chunks_cannot_be_dropped_added_or_reordered() {
        let (_, file) = sealed(2 * CHUNK);
        let [first, second, last] = [0, 1, 2].map(|chunk| HEADER_LEN + chunk * SEALED_CHUNK);
        for cut in [first, second, last].into_iter().flat_map(|border| [border - 1, border, border + 1]) {
            assert!(matches!(open(&file[..cut]), Err(Fault::Damaged(_))), "cut at {cut}");
        }
        let (header, a, b, end) = (&file[..first], &file[first..second], &file[second..last], &file[last..]);
        for parts in [&[header, b, a, end][..], &[header, a, a, end], &[header, a, end], &[&file, b"x"]] {
            assert!(matches!(open(&parts.concat()), Err(Fault::Damaged(_))));
        }
    }

    #[test]
    fn every_flipped_bit_is_refused() {
        let (_, file) = sealed(20);
        for at in 0..file.len() {
            let mut changed = file.clone();
            // The rounds are set out of range, since a mere large count takes seconds.
            changed[at] ^= if at == MAGIC.len() { 0x80 } else { 1 };
            assert!(open(&changed).is_err(), "byte {at}");
        }
    }
}
