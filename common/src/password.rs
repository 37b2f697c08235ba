//! What is stored of a password: the double hashes that MySQL's two login plugins check against.

use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};
use sha2::Sha256;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash {
    /// SHA1(SHA1(password)), for `mysql_native_password`.
    pub double_sha1: [u8; 20],
    /// SHA256(SHA256(password)), for `caching_sha2_password`.
    pub double_sha256: [u8; 32],
}

impl PasswordHash {
    pub fn of(password: &[u8]) -> Self {
        Self {
            double_sha1: Sha1::digest(Sha1::digest(password)).into(),
            double_sha256: Sha256::digest(Sha256::digest(password)).into(),
        }
    }

    pub fn matches(&self, password: &[u8]) -> bool {
        Self::of(password) == *self
    }
}

impl std::fmt::Debug for PasswordHash {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("PasswordHash(hidden)")
    }
}
