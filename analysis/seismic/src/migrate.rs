//! Depth migration by downward continuation with implicit finite differences.
//!
//! A cell holds `FIELDS` wavefields: the recorded one, and for pre-stack data also the source's.
//! The source wavefield is continued with the conjugate operator. Its conjugate is stored instead,
//! which shares the recorded wavefield's factorisation and is what the imaging condition needs.

use std::array::from_fn;
use std::f32::consts::TAU;
use std::hint::black_box;

use corral_simd::Isa;
use rustfft::num_complex::Complex32;

use crate::lanes::{ComplexLanes, LANES, RealLanes, compute_sin_cos};
use crate::padded_model::PaddedVelocityModel;
use crate::stencil::{Line, Stencil};
use crate::wavenumbers::{STEPS_PER_CORRECTION, WavenumberFilter};

/// The fraction of a wavefield's peak that is added to every cell. It is too small to affect the
/// image, and large enough to prevent subnormal values.
const FLOOR_FRACTION: f32 = 1e-14;

/// Some frequencies of a shot gather or a stack.
pub struct Gather {
    /// The frequencies to migrate.
    pub frequencies_hz: Vec<f32>,
    /// Each surface node that has data, with its value at each frequency.
    pub recorded: Vec<(usize, Vec<Complex32>)>,
    /// The source nodes, and the source wavelet's value at each frequency. `None` for a stack.
    pub source: Option<(Vec<usize>, Vec<f32>)>,
}

/// Accumulates the images of gathers.
pub struct Migrator<'a> {
    model: &'a PaddedVelocityModel,
    isa: Isa,
    wavenumber_filter: WavenumberFilter,
    /// The image at each node of the model's volume.
    pub image: Vec<f32>,
    /// The energy of the source wavefields at each node, if it was requested.
    pub illumination: Option<Vec<f32>>,
}

impl<'a> Migrator<'a> {
    /// Creates a migrator whose image is zero.
    pub fn new(model: &'a PaddedVelocityModel, needs_illumination: bool, isa: Isa) -> Self {
        let image = vec![0.0; model.slowness.len()];
        let spacing = model.volume.surface.spacing.map(|spacing| spacing as f32);
        Self {
            model,
            isa,
            wavenumber_filter: WavenumberFilter::new(model.padded_size, spacing),
            illumination: needs_illumination.then(|| image.clone()),
            image,
        }
    }

    /// Adds the image of `gather`. `should_continue` is polled at each depth; if it returns false,
    /// the image is incomplete.
    pub fn migrate_gather(&mut self, gather: &Gather, should_continue: impl Fn() -> bool) {
        for first_frequency in (0..gather.frequencies_hz.len()).step_by(LANES) {
            match gather.source {
                Some(_) => self.continue_downward::<2>(gather, first_frequency, &should_continue),
                None => self.continue_downward::<1>(gather, first_frequency, &should_continue),
            }
        }
    }

    /// Returns the wavefields at the surface. Lanes beyond the last frequency are zero.
    fn build_surface_plane<const FIELDS: usize>(
        &mut self,
        gather: &Gather,
        first_frequency: usize,
        omegas: RealLanes,
    ) -> Vec<[ComplexLanes; FIELDS]> {
        let model = self.model;
        let mut plane = vec![[ComplexLanes::default(); FIELDS]; model.damping.len()];
        for (node, spectrum) in &gather.recorded {
            let value = |lane| {
                spectrum
                    .get(first_frequency + lane)
                    .copied()
                    .unwrap_or_default()
            };
            plane[model.cell_index(*node)][0] = ComplexLanes {
                re: RealLanes::from_fn(|lane| value(lane).re),
                im: RealLanes::from_fn(|lane| value(lane).im),
            };
        }
        if let Some((nodes, spectrum)) = &gather.source {
            let source_field = FIELDS - 1;
            let wavelet = ComplexLanes {
                re: RealLanes::from_fn(|lane| {
                    spectrum.get(first_frequency + lane).copied().unwrap_or(0.0)
                }),
                im: RealLanes::default(),
            };
            for &node in nodes {
                let value = &mut plane[model.cell_index(node)][source_field];
                *value = *value + wavelet;
            }
            let mean_slowness =
                nodes.iter().map(|&node| model.slowness[node]).sum::<f32>() / nodes.len() as f32;
            self.wavenumber_filter
                .limit_angles(&mut plane, source_field, omegas, mean_slowness);
        }
        plane
    }

    /// Migrates the [`LANES`] frequencies from index `first_frequency`.
    fn continue_downward<const FIELDS: usize>(
        &mut self,
        gather: &Gather,
        first_frequency: usize,
        should_continue: impl Fn() -> bool,
    ) {
        let model = self.model;
        let isa = self.isa;
        let [width, height] = model.padded_size;
        let depth_step = model.volume.depth_step as f32;
        let last_frequency = gather.frequencies_hz.len() - 1;
        let frequencies_hz = RealLanes::from_fn(|lane| {
            gather.frequencies_hz[(first_frequency + lane).min(last_frequency)]
        });
        let omegas = frequencies_hz * TAU;
        let cycles_per_slowness = frequencies_hz * depth_step;
        let stencils = model
            .volume
            .surface
            .spacing
            .map(|spacing| Stencil::new(omegas, spacing as f32, depth_step));

        let mut plane = self.build_surface_plane::<FIELDS>(gather, first_frequency, omegas);
        let floor = from_fn(|field| {
            let values = plane.iter().flat_map(|cell| cell[field].re.0);
            let peak = values.map(f32::abs).fold(1e-15, f32::max);
            RealLanes::default() + FLOOR_FRACTION * peak
        });
        let mut slowness = vec![0.0; plane.len()];
        let mut velocities = vec![0.0; plane.len()];
        let mut ratios = vec![ComplexLanes::default(); width.max(height)];

        for depth_index in 0..model.volume.depth_count {
            if !should_continue() {
                break;
            }
            model.fill_padded_slowness(depth_index, &mut slowness);
            isa.dispatch_simd(
                #[inline(always)]
                || {
                    self.apply_imaging_condition(&plane, depth_index);
                    for (velocity, slowness) in velocities.iter_mut().zip(&slowness) {
                        *velocity = slowness.recip();
                    }
                    for start in (0..plane.len()).step_by(width) {
                        // The vertical phase shift, combined with the boundary's damping.
                        for (cell, &damping) in (start..).zip(&model.damping[start..start + width])
                        {
                            // Makes the compiler vectorise across lanes instead of across cells.
                            let cell = black_box(cell);
                            let (sine, cosine) =
                                compute_sin_cos(cycles_per_slowness * slowness[cell]);
                            let phase_shift = ComplexLanes {
                                re: cosine * damping,
                                im: sine * damping,
                            };
                            for field in &mut plane[cell] {
                                *field = *field * phase_shift;
                            }
                        }
                        let row = Line { start, stride: 1 };
                        stencils[0].solve_line(
                            &mut plane,
                            &velocities,
                            row,
                            floor,
                            &mut ratios[..width],
                        );
                    }
                    if height > 1 {
                        for start in 0..width {
                            let column = Line {
                                start,
                                stride: width,
                            };
                            stencils[1].solve_line(
                                &mut plane,
                                &velocities,
                                column,
                                floor,
                                &mut ratios[..height],
                            );
                        }
                    }
                },
            );
            if (depth_index + 1).is_multiple_of(STEPS_PER_CORRECTION) {
                let node_slowness = model.slowness_plane(depth_index);
                let total: f64 = node_slowness.iter().copied().map(f64::from).sum();
                let mean_slowness = (total / node_slowness.len() as f64) as f32;
                self.wavenumber_filter.apply_li_correction(
                    &mut plane,
                    omegas,
                    &stencils,
                    mean_slowness,
                    depth_step,
                    isa,
                );
            }
        }
    }

    /// Adds to the image at `depth_index`: for a stack, the wavefield at time 0, and for a shot,
    /// the zero-lag correlation of the recorded and source wavefields.
    #[inline(always)]
    fn apply_imaging_condition<const FIELDS: usize>(
        &mut self,
        plane: &[[ComplexLanes; FIELDS]],
        depth_index: usize,
    ) {
        let surface = &self.model.volume.surface;
        let width = surface.size[0];
        let plane_start = depth_index * surface.node_count();
        for row_start in (0..surface.node_count()).step_by(width) {
            let cells = &plane[self.model.cell_index(row_start)..][..width];
            for (node, cell) in (plane_start + row_start..).zip(cells) {
                // Makes the compiler vectorise across lanes instead of across cells.
                let cell = black_box(cell);
                let amplitudes = if FIELDS == 1 {
                    cell[0].re
                } else {
                    (cell[0] * cell[FIELDS - 1]).re
                };
                self.image[node] += amplitudes.sum();
                if let Some(illumination) = &mut self.illumination {
                    illumination[node] += cell[FIELDS - 1].norm_sqr().sum();
                }
            }
        }
    }
}
