"""The imaginary API's bodies and tags. In a tag, `$id` is the book's id and `$group` its last two digits."""

import json
import random

VOCABULARY = """river night glass winter garden letter empire silent north house machine salt orchard paper
storm island history small bright journey city last stone theory song harbour field memory iron summer"""
WORDS = VOCABULARY.split()
USUAL_TAGS = ("books", "book:$id", "author:$group", "publisher:$group")
EIGHT_TAGS = (*USUAL_TAGS, "genre:$group", "shelf:$group", "language:en", "catalogue")


def many_tags(count: int) -> tuple[str, ...]:
    """The tags of a list page, which names each of its items."""
    return (*USUAL_TAGS, *(f"item:$id-{item}" for item in range(count - len(USUAL_TAGS))))


def json_body(size: int) -> bytes:
    """Exactly `size` bytes of JSON that compresses about as well as an API's."""
    dice = random.Random(size)
    books: list[str] = []
    room = size - len('{"data":[],"next":""}')
    while len(book := _book(dice)) < room:
        books.append(book)
        room -= len(book) + 1
    start = f'{{"data":[{",".join(books)}],"next":"'
    cursor = "".join(dice.choices("0123456789abcdef", k=size - len(start) - 2))
    return f'{start}{cursor}"}}'.encode()


def _book(dice: random.Random) -> str:
    book = {
        "id": dice.randrange(10**6),
        "isbn": f"978{dice.randrange(10**10):010}",
        "title": " ".join(dice.sample(WORDS, 3)).title(),
        "author": {"id": dice.randrange(10**4), "name": " ".join(dice.sample(WORDS, 2)).title()},
        "price": dice.randrange(500, 6000) / 100,
        "in_stock": dice.random() < 0.8,
        "summary": " ".join(dice.choices(WORDS, k=8)),
        "updated_at": f"2024-{dice.randint(1, 12):02}-{dice.randint(1, 28):02}T09:30:00Z",
    }
    return json.dumps(book, separators=(",", ":"))
