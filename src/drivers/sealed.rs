//! Encrypts a state export under a passphrase. `docs/internals/formats.md` has the layout.

use std::io::{self, Read, Write};
use std::num::NonZeroU32;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use aws_lc_rs::pbkdf2;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};

use super::pki::random;

pub const SIZE_LIMIT: u64 = 1 << 30;
const MAGIC: &[u8] = b"quorate-state\n";
const VERSION: u8 = 1;
pub(super) const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).expect("it is not zero");
pub(super) const SALT_LEN: usize = 16;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unopenable {
    #[error("is not a state export. Give a file that `quorate state export` wrote")]
    Foreign,
    #[error("is in format {0}, and this Quorate reads format {VERSION}. Use the version that wrote it")]
    Version(u8),
    #[error("is cut short or damaged. Copy it again, or make a new export")]
    Damaged,
    #[error("does not open with this passphrase. Give the one that it was exported with")]
    Passphrase,
}

/// A file whose checksum is right. That is checked before the passphrase is asked for.
pub struct Sealed<'a> {
    header: &'a [u8],
    rounds: NonZeroU32,
    salt: [u8; SALT_LEN],
    nonce: [u8; NONCE_LEN],
    body: &'a [u8],
}

/// The count is limited, so that a file cannot keep its reader busy for hours.
pub(super) fn read_rounds(bytes: [u8; 4]) -> Option<NonZeroU32> {
    NonZeroU32::new(u32::from_be_bytes(bytes)).filter(|rounds| rounds.get() <= 20_000_000)
}

pub(super) fn key(passphrase: &SecretString, rounds: NonZeroU32, salt: &[u8]) -> LessSafeKey {
    let mut bytes = Zeroizing::new([0; 32]);
    let passphrase = passphrase.expose_secret().as_bytes();
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, rounds, salt, passphrase, &mut *bytes);
    LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &*bytes).expect("the key has the cipher's length"))
}

pub fn seal(plain: &[u8], passphrase: &SecretString) -> io::Result<Vec<u8>> {
    seal_with(plain, passphrase, ROUNDS)
}

fn seal_with(plain: &[u8], passphrase: &SecretString, rounds: NonZeroU32) -> io::Result<Vec<u8>> {
    if plain.len() as u64 > SIZE_LIMIT {
        let why = "the state is larger than 1 GiB. Export one namespace at a time, with -n";
        return Err(io::Error::other(why));
    }
    let (salt, nonce) = (random::<SALT_LEN>(), random::<NONCE_LEN>());
    let mut file = [MAGIC, &[VERSION], &rounds.get().to_be_bytes(), &salt, &nonce].concat();
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(plain)?;
    let mut body = encoder.finish()?;
    key(passphrase, rounds, &salt)
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(&file), &mut body)
        .map_err(|_| io::Error::other("the state could not be encrypted"))?;
    file.extend(body);
    let checksum = digest(&SHA256, &file);
    file.extend(checksum.as_ref());
    Ok(file)
}

impl<'a> Sealed<'a> {
    pub fn read(file: &'a [u8]) -> Result<Self, Unopenable> {
        match file.strip_prefix(MAGIC).map(<[u8]>::first) {
            None if !MAGIC.starts_with(file) => Err(Unopenable::Foreign),
            Some(Some(&version)) if version != VERSION => Err(Unopenable::Version(version)),
            _ => Self::split(file).ok_or(Unopenable::Damaged),
        }
    }

    fn split(file: &'a [u8]) -> Option<Self> {
        // The checksum only tells damage from a wrong passphrase. The cipher's tag is what stops a forgery.
        let (content, checksum) = file.split_last_chunk::<SHA256_OUTPUT_LEN>()?;
        if digest(&SHA256, content).as_ref() != checksum {
            return None;
        }
        let (rounds, rest) = content.get(MAGIC.len() + 1..)?.split_first_chunk()?;
        let (salt, rest) = rest.split_first_chunk()?;
        let (nonce, body) = rest.split_first_chunk()?;
        let header = &content[..content.len() - body.len()];
        Some(Self { header, rounds: read_rounds(*rounds)?, salt: *salt, nonce: *nonce, body })
    }

    pub fn open(&self, passphrase: &SecretString) -> Result<Zeroizing<Vec<u8>>, Unopenable> {
        let (mut body, mut plain) = (Zeroizing::new(self.body.to_vec()), Zeroizing::new(Vec::new()));
        let packed = key(passphrase, self.rounds, &self.salt)
            .open_in_place(Nonce::assume_unique_for_key(self.nonce), Aad::from(self.header), &mut body)
            .map_err(|_| Unopenable::Passphrase)?;
        GzDecoder::new(&*packed).take(SIZE_LIMIT).read_to_end(&mut plain).map_err(|_| Unopenable::Damaged)?;
        Ok(plain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(file: &[u8], passphrase: &str) -> Result<Vec<u8>, Unopenable> {
        Ok(Sealed::read(file)?.open(&passphrase.into())?.to_vec())
    }

    fn sealed() -> Vec<u8> {
        seal_with(b"the keys", &"right".into(), NonZeroU32::MIN).unwrap()
    }

    #[test]
    fn only_the_passphrase_opens_it() {
        assert_eq!(open(&sealed(), "right").unwrap(), b"the keys");
        assert_eq!(open(&sealed(), "wrong"), Err(Unopenable::Passphrase));
        assert_ne!(sealed(), sealed());
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_refused() {
        let file = sealed();
        for at in 0..file.len() {
            assert_eq!(open(&file[..at], "right"), Err(Unopenable::Damaged), "cut at {at}");
            let mut changed = file.clone();
            changed[at] ^= 2;
            let expected = match at.cmp(&MAGIC.len()) {
                std::cmp::Ordering::Less => Unopenable::Foreign,
                std::cmp::Ordering::Equal => Unopenable::Version(3),
                std::cmp::Ordering::Greater => Unopenable::Damaged,
            };
            assert_eq!(open(&changed, "right"), Err(expected), "byte {at}");

            // With a corrected checksum, the cipher still rejects it.
            let end = file.len() - SHA256_OUTPUT_LEN;
            if (MAGIC.len() + 4..end).contains(&at) {
                let checksum = digest(&SHA256, &changed[..end]);
                changed[end..].copy_from_slice(checksum.as_ref());
                assert_eq!(open(&changed, "right"), Err(Unopenable::Passphrase), "byte {at}");
            }
        }
    }
}
