"""Where the models and the requests lie."""

from catalogue import CACHE

FOLDER = CACHE / "serving"
SMALL_MLP = CACHE / "small_mlp"
# A gRPC message for small_mlp, with the five bytes that precede it on the wire.
GRPC_REQUEST = FOLDER / "small_mlp.grpc"
SENTENCES = FOLDER / "sentences"
# Lists of {"ids", "expected"}, by the name of the mixture of lengths.
SENTENCE_REQUESTS = FOLDER / "sentences.json"
# Model n of these gives 1001 * n for a row of ones, and a mixture of two gives no multiple of 1001.
STAMPED = {number: FOLDER / f"stamped{number}" for number in (1, 2, 3, 4, 5)}
STAMPED_WIDTH = 32
