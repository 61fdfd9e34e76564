//! Random choices that are the same in every run.

/// A seeded source of choices.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// A secret of 16 bytes or more: a token, a password with all that gets escaped, or a key of several lines.
    pub fn secret(&mut self) -> String {
        let more = self.pick(&["-_", "+/=", "\n", " !\"#$%&'()*+,/:;<=>?@[\\]^`{|}\t\nä€😀"]);
        let characters: Vec<_> = ('a'..='z').chain('A'..='Z').chain('0'..='9').chain(more.chars()).collect();
        (0..16 + self.below(80)).map(|_| self.pick(&characters)).collect()
    }
}
