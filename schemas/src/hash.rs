//! Hashes that are stored, and so have to be the same in every process and release.

#[inline]
pub fn fold(one: u64, other: u64) -> u64 {
    let product = u128::from(one) * u128::from(other);
    (product >> 64) as u64 ^ product as u64
}

#[inline]
pub fn mix(value: u64) -> u64 {
    fold(value, 0x9e37_79b9_7f4a_7c15)
}

pub fn stable_hash(words: &[u128]) -> u64 {
    mix(words
        .iter()
        .fold(0x243f_6a88_85a3_08d3, |hash, &word| mix(mix(hash ^ (word >> 64) as u64) ^ word as u64)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_are_those_of_format_version_1() {
        assert_eq!(mix(u64::MAX - 1), 0x5da675347e217bc5);
        assert_eq!(stable_hash(&[1, 7 << 100 | 2]), 0xfe2fc5dbce75f543);
    }
}
