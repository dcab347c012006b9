"""A warehouse that reorders each product when its stock runs low, through years of demand."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

rng = np.random.default_rng(35)


class Status(Enum):
    STOCKED = 1
    ON_ORDER = 2


@dataclass
class Product:
    rate: float
    reorder_point: int
    stock: int = 40
    status: Status = Status.STOCKED
    arrives: int = 0
    lost: int = 0

    def sell(self, demand):
        sold = min(demand, self.stock)
        self.stock -= sold
        self.lost += demand - sold
        return sold

    def restock(self, day):
        if self.status is Status.ON_ORDER and day >= self.arrives:
            self.stock += 50
            self.status = Status.STOCKED
        elif self.status is Status.STOCKED and self.stock <= self.reorder_point:
            self.status = Status.ON_ORDER
            self.arrives = day + int(rng.integers(2, 8))


products = [Product(float(rng.uniform(1, 6)), int(rng.integers(10, 30))) for _ in range(300)]
history = []
for day in range(9000):
    sales = 0
    for product in products:
        sales += product.sell(int(rng.poisson(product.rate)))
        product.restock(day)
    history.append({"day": day, "sales": sales, "stock": sum(p.stock for p in products)})

worst = max(products, key=lambda p: p.lost)
print(f"mean sales {np.mean([row['sales'] for row in history]):.2f}, last {history[-1]}")
print(f"most lost: {worst.lost} at a rate of {worst.rate:.2f}")
