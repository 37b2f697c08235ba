//! The running state of a variance. It keeps distances from the mean, since a sum of squares would cancel.

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Moments {
    pub count: f64,
    pub mean: f64,
    /// The sum of the squared distances from the mean.
    pub squares: f64,
}

impl Moments {
    pub fn of(value: f64) -> Self {
        Self { count: 1.0, mean: value, squares: 0.0 }
    }

    /// The pairwise update of Chan, Golub and LeVeque.
    pub fn merge(self, other: Self) -> Self {
        if self.count == 0.0 || other.count == 0.0 {
            return if self.count == 0.0 { other } else { self };
        }
        let (count, distance) = (self.count + other.count, other.mean - self.mean);
        let shift = distance * (other.count / count);
        Self { count, mean: self.mean + shift, squares: self.squares + other.squares + distance * shift * self.count }
    }
}
