//! The detector's kernels, without Python: `cargo bench --bench kernels`.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use stepguard::base::hash;
use stepguard::guards::Guard;
use stepguard::guards::step::{Call, Moment, Step};
use stepguard::guards::stream::{Stream, StreamSettings};
use stepguard::guards::stuck::{Sensitivity, Stuck};
use stepguard::text::Text;

/// More texts than a branch predictor can learn, each of `length` bytes.
fn texts(length: usize) -> Vec<String> {
    let mut state = length as u64;
    let mut letter = || {
        state = hash::pair(state, 1);
        char::from(b"     \netaoinshrdlucmfwypvbg./_1("[state as usize % 32])
    };
    (0..2048).map(|_| (0..length).map(|_| letter()).collect()).collect()
}

fn sketches(criterion: &mut Criterion) {
    for length in [40, 384, 4096] {
        let texts = texts(length);
        let mut texts = texts.iter().cycle();
        criterion.bench_function(&format!("sketch {length} bytes"), |bencher| {
            bencher.iter(|| texts.next().map(|text| Text::structure(0, text.as_bytes()).sketch()));
        });
    }
    let sketches: Vec<_> = texts(200).iter().map(|text| Text::plain(text).sketch()).collect();
    let mut pairs = sketches.windows(2).cycle();
    criterion.bench_function("similarity", |bencher| {
        bencher.iter(|| pairs.next().map(|pair| pair[0].similarity(&pair[1])));
    });
}

fn stuck(criterion: &mut Criterion) {
    let (requests, replies) = (texts(60), texts(1000));
    let mut steps = (1..).zip(requests.iter().zip(&replies).cycle());
    let mut guard = Stuck::new(Sensitivity::PRESETS[1].1);
    criterion.bench_function("StuckGuard, a healthy step", |bencher| {
        bencher.iter(|| {
            steps.next().map(|(number, (request, reply))| {
                let call = Call::new(black_box("bash"), Text::plain(request));
                let step = Step { call, result: Some(Text::plain(reply)), error: false, progress: None };
                guard.record(&step, &Moment { step: number, turn: number, ..Moment::default() })
            })
        });
    });
}

fn stream(criterion: &mut Criterion) {
    let text = texts(32).concat();
    let mut guard = Stream::new(StreamSettings { max_repeats: 8, min_chars: 500 });
    let mut group = criterion.benchmark_group("StreamGuard");
    group.throughput(Throughput::Bytes(text.len() as u64));
    group.bench_function("feed", |bencher| bencher.iter(|| guard.feed(text.as_bytes())));
}

criterion_group!(kernels, sketches, stuck, stream);
criterion_main!(kernels);
