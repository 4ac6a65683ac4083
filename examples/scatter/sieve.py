"""Sieves the numbers from START up to END, and prints a census of the primes among them."""

import json
import sys
from itertools import compress, pairwise
from math import isqrt

start, end = max(int(sys.argv[1]), 2), int(sys.argv[2])
is_prime = bytearray([1]) * (end - start)
for factor in range(2, isqrt(end) + 1):
    first = max(factor * factor, start + -start % factor)
    is_prime[first - start :: factor] = bytes(len(range(first, end, factor)))
primes = list(compress(range(start, end), is_prime))
widest = max(pairwise(primes), key=lambda pair: pair[1] - pair[0], default=())
print(json.dumps({"count": len(primes), "ends": [*primes[:1], *primes[-1:]], "gap": widest}))
