//! The information elements that flowseer reads, by their numbers in IANA's IPFIX registry.

macro_rules! elements {
    ($($name:ident = $number:pat, $lengths:pat,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Element { $($name,)* }

        impl Element {
            pub const COUNT: usize = [$(Self::$name,)*].len();

            /// None for an element that is not read, or that has a length its type cannot have.
            pub fn of(number: u16, length: u16) -> Option<Self> {
                match (number, length) {
                    $(($number, $lengths) => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

elements! {
    Bytes = 1, 1..=8,
    Packets = 2, 1..=8,
    Protocol = 4, 1..=8,
    SrcPort = 7, 1..=8,
    SrcV4 = 8, 4,
    DstPort = 11, 1..=8,
    DstV4 = 12, 4,
    EndUptime = 21, 1..=8,
    StartUptime = 22, 1..=8,
    OutBytes = 23, 1..=8,
    OutPackets = 24, 1..=8,
    SrcV6 = 27, 16,
    DstV6 = 28, 16,
    SamplingInterval = 34 | 50, 1..=8,
    SamplerId = 48 | 302, 1..=8,
    StartSeconds = 150, 1..=8,
    EndSeconds = 151, 1..=8,
    StartMillis = 152, 1..=8,
    EndMillis = 153, 1..=8,
    StartNtp = 154 | 156, 8,
    EndNtp = 155 | 157, 8,
    StartMicrosAgo = 158, 1..=8,
    EndMicrosAgo = 159, 1..=8,
    BootMillis = 160, 1..=8,
    DurationMillis = 161, 1..=8,
    PacketInterval = 305, 1..=8,
    PacketSpace = 306, 1..=8,
    SampleSize = 309, 1..=8,
    SamplePopulation = 310, 1..=8,
}
