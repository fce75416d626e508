//! Finds the loops in a sequence, and folds each into one round.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// A round may hold its first item this many times.
const MOST_REPEATS_IN_A_ROUND: usize = 64;
/// Two rounds of fewer items than this are clearer written out.
const LONG_ROUND: usize = 8;
const MOST_PASSES: usize = 6;

#[derive(Debug, PartialEq)]
pub(super) enum Folded {
    /// The positions of the items that it stands for.
    Items(Vec<usize>),
    Loop {
        rounds: usize,
        body: Vec<Folded>,
    },
}

impl Folded {
    /// Takes in another of the same shape.
    fn absorb(&mut self, other: Self) {
        match (self, other) {
            (Self::Items(own), Self::Items(more)) => own.extend(more),
            (Self::Loop { body, .. }, Self::Loop { body: more, .. }) => {
                body.iter_mut().zip(more).for_each(|(own, more)| own.absorb(more));
            }
            _ => unreachable!("equal tokens have one shape"),
        }
    }

    /// How many items it shows.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Items(_) => 1,
            Self::Loop { body, .. } => body.iter().map(Self::size).sum(),
        }
    }
}

/// Numbers the keys, so that equal ones get equal tokens.
pub(super) fn tokens<K: Eq + Hash>(keys: impl IntoIterator<Item = K>) -> Vec<usize> {
    let mut known = FxHashMap::default();
    let token = |key| {
        let next = known.len();
        *known.entry(key).or_insert(next)
    };
    keys.into_iter().map(token).collect()
}

pub(super) fn unfolded(len: usize) -> Vec<Folded> {
    (0..len).map(|item| Folded::Items(vec![item])).collect()
}

/// Puts equal items together, wherever they are.
pub(super) fn by_kind(tokens: &[usize]) -> Vec<Folded> {
    let mut kinds = vec![Vec::new(); tokens.iter().max().map_or(0, |last| last + 1)];
    tokens.iter().enumerate().for_each(|(item, &token)| kinds[token].push(item));
    let fold = |items: Vec<_>| match items.len() {
        1 => Folded::Items(items),
        rounds => Folded::Loop { rounds, body: vec![Folded::Items(items)] },
    };
    kinds.into_iter().map(fold).collect()
}

pub(super) fn loops(tokens: &[usize]) -> Vec<Folded> {
    fold(tokens, unfolded(tokens.len()))
}

/// Folds loops as they start, and their bodies. A folded loop is then one item of the next pass.
fn fold(items: &[usize], mut folded: Vec<Folded>) -> Vec<Folded> {
    let mut sequence = items.to_vec();
    for _ in 0..MOST_PASSES {
        let (next, len) = (next_equal(&sequence), sequence.len());
        let (mut keys, mut rest, mut start) =
            (Vec::new(), std::mem::take(&mut folded).into_iter(), 0);
        while start < len {
            let (period, rounds) = repeat_at(&sequence, &next, start).unwrap_or((1, 1));
            let mut body = Vec::from_iter(rest.by_ref().take(period));
            for (position, item) in rest.by_ref().take(period * (rounds - 1)).enumerate() {
                body[position % period].absorb(item);
            }
            let round = &sequence[start..start + period];
            folded.push(if rounds == 1 {
                body.remove(0)
            } else {
                Folded::Loop { rounds, body: fold(round, body) }
            });
            keys.push((round, rounds));
            start += period * rounds;
        }
        sequence = tokens(keys);
        if sequence.len() == len {
            break;
        }
    }
    folded
}

/// For each position, the next with the same token.
fn next_equal(sequence: &[usize]) -> Vec<Option<usize>> {
    let (mut next, mut seen) = (vec![None; sequence.len()], FxHashMap::default());
    for (position, token) in sequence.iter().enumerate().rev() {
        next[position] = seen.insert(token, position);
    }
    next
}

/// The period and the rounds of the shortest loop that starts here.
fn repeat_at(sequence: &[usize], next: &[Option<usize>], start: usize) -> Option<(usize, usize)> {
    let again = std::iter::successors(next[start], |&position| next[position]);
    again.take(MOST_REPEATS_IN_A_ROUND).find_map(|second| {
        let (period, first) = (second - start, &sequence[start..second]);
        // A round that differs late, as after one odd item in a long loop, is refused at once.
        let is_same = |round: &&[usize]| round.last() == first.last() && *round == first;
        let rounds = 1 + sequence[second..].chunks_exact(period).take_while(is_same).count();
        (rounds >= if period < LONG_ROUND { 3 } else { 2 }).then_some((period, rounds))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fold(text: &str) -> String {
        fn show(folded: &[Folded], text: &[u8]) -> String {
            let one = |folded: &Folded| match folded {
                Folded::Items(items) => {
                    assert!(items.iter().all(|&item| text[item] == text[items[0]]));
                    char::from(text[items[0]]).to_string()
                }
                Folded::Loop { rounds, body } => format!("{rounds}({})", show(body, text)),
            };
            folded.iter().map(one).collect()
        }
        show(&loops(&tokens(text.bytes())), text.as_bytes())
    }

    #[test]
    fn loops_fold_with_what_is_round_them_and_within_them() {
        assert_eq!(fold(""), "");
        assert_eq!(fold("abab"), "abab");
        assert_eq!(fold(&format!("x{}ay", "abc".repeat(2000))), "x2000(abc)ay");
        assert_eq!(fold(&format!("x{}y", "ab".repeat(500)).repeat(4)), "4(x500(ab)y)");
        assert_eq!(fold(&"xababab".repeat(3)), "3(x3(ab))");
        assert_eq!(fold(&"abac".repeat(3)), "3(abac)");
        assert_eq!(fold("aaabaaaab"), "3(a)b4(a)b");
        assert_eq!(fold(&"abcdefgh".repeat(2)), "2(abcdefgh)");
    }
}
