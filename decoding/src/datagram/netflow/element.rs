//! The information elements that flowseer reads, by their numbers in IANA's IPFIX registry.

macro_rules! elements {
    ($($name:ident = $number:pat, $lengths:pat,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Element { $($name,)* }

        impl Element {
            pub const COUNT: usize = [$(Self::$name,)*].len();

            /// Its place in a set of elements.
            pub const fn bit(self) -> u64 {
                1 << self as u32
            }

            /// None for an element that is not read, or that has a length its type cannot have.
            pub fn of(number: u32, length: u16) -> Option<Self> {
                match (number, length) {
                    $(($number, $lengths) => Some(Self::$name),)*
                    _ => None,
                }
            }
        }
    };
}

/// Added to an element's number for its reverse direction (RFC 5103).
pub const REVERSE: u32 = 0x1_0000;

// Numbers from 40,000 on are those of older Cisco ASAs.
elements! {
    Bytes = 1, 1..=8,
    Packets = 2, 1..=8,
    Flows = 3, 1..=8,
    IpProtocol = 4, 1..=8,
    SrcPort = 7 | 180 | 182, 1..=8,
    SrcV4 = 8, 4,
    InInterface = 10, 1..=8,
    DstPort = 11 | 181 | 183, 1..=8,
    DstV4 = 12, 4,
    OutInterface = 14, 1..=8,
    EndUptime = 21, 1..=8,
    StartUptime = 22, 1..=8,
    PostBytes = 23, 1..=8,
    PostPackets = 24, 1..=8,
    SrcV6 = 27, 16,
    DstV6 = 28, 16,
    SamplingInterval = 34, 1..=8,
    SamplerId = 48 | 302, 1..=8,
    RandomInterval = 50, 1..=8,
    FlowDirection = 61, 1..=8,
    TotalBytes = 85, 1..=8,
    TotalPackets = 86, 1..=8,
    EndReason = 136, 1..=8,
    // As the scope of options: the exporter's address, or its export process.
    System = 130 | 131 | 144, _,
    TemplateId = 145, 1..=8,
    FlowId = 148, 1..=8,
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
    DurationMicros = 162, 1..=8,
    NatDstV4 = 226 | 40_002, 4,
    NatDstPort = 228 | 40_004, 1..=8,
    InitiatorBytes = 231, 1..=8,
    ResponderBytes = 232, 1..=8,
    FirewallEvent = 233 | 40_005, 1..=8,
    NatDstV6 = 282, 16,
    InitiatorPackets = 298, 1..=8,
    PacketInterval = 305, 1..=8,
    PacketSpace = 306, 1..=8,
    SampleSize = 309, 1..=8,
    SamplePopulation = 310, 1..=8,
    SamplingProbability = 311, 4 | 8,
    FrameBytes = 312 | 352, 1..=8,
    ObservationMillis = 323, 1..=8,
    StationV4 = 366, 4,
    ReverseBytes = 0x1_0001, 1..=8,
    ReverseTotalBytes = 0x1_0055, 1..=8,
}

/// The standard element that stands for one of Cisco's, from its Application Visibility and Control. The client is
/// taken for the source. These are v9's numbers; IPFIX has them as Cisco's, less the enterprise bit.
pub fn standard_for_ciscos(number: u16) -> Option<u32> {
    Some(match number {
        45_004 => 8,
        45_005 => 12,
        45_006 => 27,
        45_007 => 28,
        45_008 => 7,
        45_009 => 11,
        41_106 => 231,
        41_105 => 232,
        _ => return None,
    })
}

const _: () = assert!(Element::COUNT <= 64, "a set of elements is one word");

pub const fn set_of(elements: &[Element]) -> u64 {
    let mut set = 0;
    let mut index = 0;
    while index < elements.len() {
        set |= elements[index].bit();
        index += 1;
    }
    set
}
