//! Tests of the packet codec, with valid and corrupted packets.

use corral_proto::{Codec, DeltaLayout, MAX_PACKET_BYTES, Packet, Section};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Generates frames in which each channel is a random offset plus uniform noise.
fn generate_recording(
    seed: u64,
    sample_bytes: usize,
    channel_count: usize,
    frame_count: usize,
    noise_amplitude: i64,
) -> Vec<u8> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let offsets: Vec<i64> = (0..channel_count).map(|_| rng.random()).collect();
    let mut bytes = Vec::new();
    for _ in 0..frame_count {
        for offset in &offsets {
            let sample = offset.wrapping_add(rng.random_range(-noise_amplitude..=noise_amplitude));
            bytes.extend_from_slice(&sample.to_le_bytes()[..sample_bytes]);
        }
    }
    bytes
}

/// Decodes `packet` into a buffer that is not empty, to check that its contents are replaced.
fn decode_packet(packet: &Packet) -> anyhow::Result<Vec<u8>> {
    let mut bytes = vec![7; 100];
    Codec::default().decode(packet, &mut bytes)?;
    Ok(bytes)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn packets_round_trip_and_corruption_is_detected(
        seed: u64,
        log2_sample_bytes in 0..4u32,
        channel_count in 1..70usize,
        frame_count in 0..400usize,
        noise_bits in 0..40u32,
        corruption: (prop::sample::Index, u8, u32, u32),
    ) {
        let sample_bytes = 1 << log2_sample_bytes;
        let bytes =
            generate_recording(seed, sample_bytes, channel_count, frame_count, 1 << noise_bits);
        let layout = DeltaLayout { sample_bytes: sample_bytes as u32, stride: channel_count as u32 };
        let packet = Codec::default().encode(&bytes, Some(layout)).unwrap();
        prop_assert!(packet.data.len() <= bytes.len());
        prop_assert_eq!(&decode_packet(&packet).unwrap(), &bytes);

        let (byte_index, flipped_bits, random_width, random_size) = corruption;
        let mut data = packet.data.to_vec();
        if !data.is_empty() {
            data[byte_index.index(packet.data.len())] ^= flipped_bits;
        }
        let random_layout = DeltaLayout {
            sample_bytes: random_width % 10,
            stride: random_size >> (random_size % 32),
        };
        let mut sections = packet.sections.clone();
        if !sections.is_empty() {
            let section = &mut sections[byte_index.index(packet.sections.len())];
            section.decoded_bytes ^= u32::from(flipped_bits & 0x0f);
            section.encoded_bytes ^= u32::from(flipped_bits >> 4);
        }
        let corrupted_packets = [
            Packet { sections, ..packet.clone() },
            Packet { has_bit_planes: !packet.has_bit_planes, ..packet.clone() },
            Packet { data: data.into(), ..packet.clone() },
            Packet { delta_layout: Some(random_layout), ..packet.clone() },
            Packet { decoded_bytes: random_size, ..packet },
        ];
        for corrupted in corrupted_packets {
            prop_assert!(decode_packet(&corrupted).ok().is_none_or(|decoded| decoded == bytes));
        }
    }
}

#[test]
fn low_noise_recording_compresses_to_under_half_its_size() {
    // The differences span 7 of the 16 bits with a triangular distribution: 6.7 bits of entropy.
    let bytes = generate_recording(1, 2, 384, 600, 32);
    let layout = DeltaLayout {
        sample_bytes: 2,
        stride: 384,
    };
    let packet = Codec::default().encode(&bytes, Some(layout)).unwrap();
    assert!(
        packet.data.len() < bytes.len() * 45 / 100,
        "{} bytes were compressed to {}",
        bytes.len(),
        packet.data.len()
    );
}

/// Encodes `bytes` with `codec`, and checks that the packet decodes to them.
fn encode_and_verify(
    codec: &mut Codec,
    bytes: &[u8],
    sample_bytes: usize,
    stride: usize,
) -> Packet {
    let layout = DeltaLayout {
        sample_bytes: sample_bytes as u32,
        stride: stride as u32,
    };
    let packet = codec.encode(bytes, Some(layout)).unwrap();
    let mut decoded = Vec::new();
    codec.decode(&packet, &mut decoded).unwrap();
    assert!(decoded == bytes, "{layout:?}, {} bytes", bytes.len());
    packet
}

/// Multiplies each 16-bit sample of `bytes` by `factor`, with wrapping.
fn scale_samples(bytes: &[u8], factor: u16) -> Vec<u8> {
    let samples = bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes);
    samples
        .flat_map(|sample| sample.wrapping_mul(factor).to_le_bytes())
        .collect()
}

#[test]
fn unused_low_bits_take_no_space() {
    let bytes = generate_recording(3, 2, 64, 2000, 32);
    let mut codec = Codec::default();
    let original = encode_and_verify(&mut codec, &bytes, 2, 64);
    let shifted = encode_and_verify(&mut codec, &scale_samples(&bytes, 16), 2, 64);
    assert_eq!(shifted.data.len(), original.data.len());
}

#[test]
fn dependent_bits_and_repeated_bytes_select_other_strategies() {
    // Five differences have 2.2 bits of entropy, but nearly every bit plane varies.
    let bytes = scale_samples(&generate_recording(4, 2, 64, 2000, 1), 0x0b35);
    let packet = encode_and_verify(&mut Codec::default(), &bytes, 2, 64);
    assert!(packet.delta_layout.is_some() && !packet.has_bit_planes);

    let bytes = generate_recording(5, 1, 1001, 1, 1000).repeat(100);
    let packet = encode_and_verify(&mut Codec::default(), &bytes, 2, 64);
    assert_eq!(packet.delta_layout, None);
    assert!(packet.data.len() < 2000, "{} bytes", packet.data.len());
}

#[test]
fn trial_is_repeated_after_the_signal_changes() {
    let mut codec = Codec::default();
    let noise = generate_recording(6, 2, 8, 1000, 1 << 20);
    assert_eq!(encode_and_verify(&mut codec, &noise, 2, 8).sections, []);
    let recording = generate_recording(6, 2, 8, 1000, 32);
    let packets = (0..32).map(|_| encode_and_verify(&mut codec, &recording, 2, 8));
    assert!(packets.last().unwrap().delta_layout.is_some());
}

#[test]
fn inconsistent_sections_are_rejected() {
    let create_section = |decoded_bytes, encoded_bytes| Section {
        decoded_bytes,
        encoded_bytes,
    };
    for (sections, expected) in [
        (vec![create_section(2, 2)], "it has too few sections"),
        (vec![create_section(5, 4)], "is too large"),
        (vec![create_section(4, 5)], "is too large"),
        (
            vec![create_section(4, 0)],
            "0 sections and 4 bytes are left over",
        ),
        (
            vec![create_section(4, 4); 2],
            "1 sections and 0 bytes are left over",
        ),
    ] {
        let packet = Packet {
            sections,
            ..Packet::uncompressed(&[0; 4])
        };
        let message = format!("{:#}", decode_packet(&packet).unwrap_err());
        assert!(message.ends_with(expected), "{message}");
    }
}

#[test]
fn packet_cannot_expand_past_its_declared_size_or_the_limit() {
    let oversized = Codec::default().encode(&vec![0; 64 << 20], None).unwrap();
    assert_eq!(
        decode_packet(&oversized).unwrap_err().to_string(),
        "a packet declares 67108864 bytes, over the limit of 4194304"
    );

    let understated = Packet {
        decoded_bytes: MAX_PACKET_BYTES as u32,
        sections: vec![Section {
            decoded_bytes: MAX_PACKET_BYTES as u32,
            encoded_bytes: oversized.data.len() as u32,
        }],
        ..oversized
    };
    assert_eq!(
        decode_packet(&understated).unwrap_err().to_string(),
        "a packet of 4194304 bytes is damaged"
    );
}
