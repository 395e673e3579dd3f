"""Prices a barrier option by simulation, on TensorFlow and on headrace."""

import time

import tensorflow as tf

import headrace as hr

PATHS, STEPS = 100_000, 252
STRIKE, BARRIER, RATE = 100.0, 130.0, 0.05


def price(spot, volatility, seed):
    """A one-year call that is worthless if the stock ever closes above the barrier."""
    dt = 1.0 / STEPS
    drift, shock = (RATE - 0.5 * volatility**2) * dt, volatility * dt**0.5
    level = highest = tf.fill([PATHS], spot)
    for day in tf.range(STEPS):
        level *= tf.exp(drift + shock * tf.random.stateless_normal([PATHS], [seed, day]))
        highest = tf.maximum(highest, level)
    payoff = tf.where(highest < BARRIER, tf.nn.relu(level - STRIKE), 0.0)
    return tf.exp(-RATE) * tf.reduce_mean(payoff)


def main():
    arguments = tf.constant(100.0), tf.constant(0.2), tf.constant(7)
    fast_price = hr.function(price)
    for name, compiled in ("TensorFlow", tf.function(price)), ("headrace", fast_price):
        compiled(*arguments)
        start = time.perf_counter()
        value = float(compiled(*arguments))
        print(f"{name:<10}  price {value:.4f}  in {1e3 * (time.perf_counter() - start):.0f} ms")

    # A Model needs no TensorFlow, and can be pickled and sent to other processes.
    model = fast_price.to_model(*arguments)
    up, down = (model(spot=spot, volatility=0.2, seed=7)["output_0"] for spot in (101, 99))
    print(f"delta {(up - down) / 2:.4f}")


if __name__ == "__main__":
    main()
