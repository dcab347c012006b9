"""Breaking a substitution cipher by simulated annealing on the frequencies of letter pairs."""

import math
import random
from collections import defaultdict
from itertools import pairwise

random.seed(34)
alphabet = "abcdefghijklmnopqrstuvwxyz "
words = "the quick river runs past five old mills and every boy jumps over its lazy waves next week"
corpus = " ".join(random.choices(words.split(), k=3000))

counts = defaultdict(int)
for first, second in pairwise(corpus):
    counts[first, second] += 1
log_frequency = {(a, b): math.log(counts[a, b] + 0.5) for a in alphabet for b in alphabet}

secret = random.sample(alphabet, len(alphabet))
message = [secret.index(letter) for letter in corpus[:400]]


def score(key):
    total = 0.0
    for i in range(len(message) - 1):
        total += log_frequency[key[message[i]], key[message[i + 1]]]
    return total


key = list(alphabet)
current = score(key)
for step in range(70000):
    temperature = 25 * 0.99995**step
    i, j = random.randrange(len(key)), random.randrange(len(key))
    key[i], key[j] = key[j], key[i]
    proposed = score(key)
    if proposed > current or random.random() < math.exp((proposed - current) / temperature):
        current = proposed
    else:
        key[i], key[j] = key[j], key[i]

print(f"{current:.3f}", "".join(key[symbol] for symbol in message[:50]))
