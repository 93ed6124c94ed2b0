//! Percentiles and confidence intervals.

use std::time::Instant;

/// Student's t for a two-sided 95% interval, by degrees of freedom from 1.
const T_95: [f64; 9] = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262];

pub fn ms_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}

/// By nearest rank.
pub fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}

pub fn median(samples: &[f64]) -> f64 {
    percentile(samples, 50)
}

pub fn mean(samples: &[f64]) -> f64 {
    samples.iter().sum::<f64>() / samples.len() as f64
}

/// Half the width of the mean's 95% confidence interval; slightly too wide above ten samples.
pub fn margin(samples: &[f64]) -> f64 {
    if samples.len() < 2 {
        return f64::NAN;
    }
    let (count, mean) = (samples.len() as f64, mean(samples));
    let variance = samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / (count - 1.0);
    T_95[(samples.len() - 2).min(T_95.len() - 1)] * (variance / count).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_go_by_nearest_rank() {
        let samples: Vec<f64> = (1..=200).rev().map(f64::from).collect();
        assert_eq!([0, 50, 95, 99, 100].map(|p| percentile(&samples, p)), [1.0, 100.0, 190.0, 198.0, 200.0]);
    }

    #[test]
    fn the_margin_is_that_of_students_t() {
        // One to ten have a standard deviation of 3.0277.
        let samples: Vec<f64> = (1..=10).map(f64::from).collect();
        assert!((margin(&samples) - 2.1657).abs() < 1e-3);
    }
}
