"""A small ray tracer with spheres, one light and shadows, written with a vector class."""

import math
from typing import NamedTuple

import numpy as np


class Vector:
    def __init__(self, x, y, z):
        self.x, self.y, self.z = x, y, z

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y, self.z + other.z)

    def __sub__(self, other):
        return Vector(self.x - other.x, self.y - other.y, self.z - other.z)

    def __mul__(self, factor):
        return Vector(self.x * factor, self.y * factor, self.z * factor)

    def dot(self, other):
        return self.x * other.x + self.y * other.y + self.z * other.z

    def unit(self):
        return self * (1 / math.sqrt(self.dot(self)))


class Sphere(NamedTuple):
    centre: Vector
    radius: float
    albedo: float

    def distance(self, origin, direction):
        offset = self.centre - origin
        along = offset.dot(direction)
        gap = self.radius**2 - (offset.dot(offset) - along**2)
        return along - math.sqrt(gap) if gap > 0 and along > 0 else None


def nearest(origin, direction):
    hit, closest = None, math.inf
    for sphere in scene:
        distance = sphere.distance(origin, direction)
        if distance is not None and 1e-6 < distance < closest:
            hit, closest = sphere, distance
    return hit, closest


rng = np.random.default_rng(36)
scene = [
    Sphere(Vector(*rng.uniform([-4, -3, 7], [4, 3, 12]).tolist()), 0.9, float(rng.uniform(0.4, 1)))
    for _ in range(20)
]
eye, light = Vector(0.0, 0.0, 0.0), Vector(-1.0, 2.0, -1.5).unit()
image = np.zeros((360, 480))
for row in range(360):
    for column in range(480):
        ray = Vector((column - 240) / 480, (180 - row) / 480, 1.0).unit()
        sphere, distance = nearest(eye, ray)
        if sphere is not None:
            point = eye + ray * distance
            is_lit = nearest(point, light)[0] is None
            slope = max((point - sphere.centre).unit().dot(light), 0.0)
            image[row, column] = sphere.albedo * (0.1 + 0.9 * slope * is_lit)

print(f"mean brightness {image.mean():.6f}, covered {np.mean(image > 0):.4f}")
