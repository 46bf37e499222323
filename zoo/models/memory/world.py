"""A simulated world in which people walk about, and take and drop things. Every name in it is made up."""

from dataclasses import dataclass
from functools import cache
from itertools import product
from random import Random

from .stories import Question, Reader, typed

UNKNOWN = "unknown"  # the answer where no sentence says where
GOING = ("went to", "went back to", "travelled to", "journeyed to", "moved to", "is in", "went")
RARE_GOING = ("walked to", "ran to", "hurried to", "returned to", "drove to", "sailed to", "rode to", "traveled to")
TAKING = ("took", "got", "grabbed", "picked up")
DROPPING = ("dropped", "left", "discarded", "put down")
IDLING = ("slept", "sang", "waited", "laughed", "smiled", "sat down", "was tired", "woke up", "ate lunch")
SCENERY = ("The rain stopped", "Night fell", "The morning", "Time passed", "The silence", "It was cold")
NAMES_OF_A_KIND = 80

# The talk's example. None of its names, and neither "died" nor "end", is in the simulated world.
BILBO = """1 Bilbo travelled to the cave.
2 Gollum dropped the ring there.
3 Bilbo took the ring.
4 Bilbo went back to the Shire.
5 Bilbo left the ring there.
6 Frodo got the ring.
7 Frodo journeyed to Mount-Doom.
8 Frodo dropped the ring there.
9 Sauron died.
10 Frodo went back to the Shire.
11 Bilbo travelled to the Grey-havens.
12 The End.
13 Where is the ring?\tMount-Doom\t8 7
14 Where is Bilbo now?\tGrey-havens\t11
15 Where is Frodo now?\tShire\t10"""


@dataclass
class _Thing:
    actor: str  # who last took or dropped it
    line: int
    carried: bool
    arrival: int | None  # if it was dropped, the line that brought the actor there


def questions(stories: int, seed: int, unseen_names: bool = False) -> list[Question]:
    """With `unseen_names`, no name is one of those that stories without it have."""
    random, names = Random(seed), _names()[1 if unseen_names else 0]
    return [q for _ in range(stories) for q in Reader().read(typed(story(random, names)), "the simulation")]


@cache
def _names() -> tuple[list[str], list[str]]:
    names = ["".join(letters) for letters in product("bdfgkmnptvz", "aeiou", "lrnm", "bdgkz", "aeiu")]
    Random(0).shuffle(names)
    return names[: 3 * NAMES_OF_A_KIND], names[3 * NAMES_OF_A_KIND :]


def story(random: Random, names: list[str]) -> str:
    """In bAbI's format, with up to three questions at its end."""
    people, places, objects = (random.sample(names[kind::3], random.randint(2, 5)) for kind in range(3))
    lines: list[str] = []
    arrivals: dict[str, int] = {}
    place_at: dict[int | None, str] = {None: UNKNOWN}
    things: dict[str, _Thing] = {}

    def the() -> str:
        return random.choices(("the ", "a ", ""), (7, 1, 2))[0]

    length = random.randint(1, 24)
    while len(lines) < length:
        actor, name, line, draw = random.choice(people), random.choice(objects), len(lines) + 1, random.random()
        thing, here, there = things.get(name), arrivals.get(actor), random.choice(("", " there"))
        if draw < 0.25:
            arrivals[actor], place_at[line] = line, random.choice(places)
            text = f"{actor} {random.choice(GOING if random.random() < 0.9 else RARE_GOING)} {the()}{place_at[line]}"
        elif draw < 0.3:
            text = random.choice((f"{actor} {random.choice(IDLING)}", random.choice(SCENERY)))
        elif (thing.carried and thing.actor == actor) if thing else draw > 0.92:
            things[name] = _Thing(actor, line, False, here)
            text = f"{actor} {random.choice(DROPPING)} {the()}{name}{there}"
        elif not thing or (not thing.carried and (here is None or place_at[here] == place_at[thing.arrival])):
            if random.random() < 0.5:
                continue
            things[name] = _Thing(actor, line, True, None)
            text = f"{actor} {random.choice(TAKING)} {the()}{name}{there}"
        else:
            continue
        lines.append(f"{text}.")

    mentioned = [person for person in people if any(text.startswith(f"{person} ") for text in lines)]
    supports: dict[str, list[int | None]] = {person: [arrivals.get(person)] for person in mentioned}
    for name, thing in things.items():
        supports[f"{the()}{name}"] = [thing.line, arrivals.get(thing.actor) if thing.carried else thing.arrival]
    for subject in random.sample(list(supports), min(3, len(supports))):
        numbers = " ".join(str(line) for line in supports[subject] if line)
        where, now = random.choices(("Where is", "Where are", "Where's"), (6, 1, 1))[0], random.choice(("", " now"))
        lines.append(f"{where} {subject}{now}?\t{place_at[supports[subject][-1]]}\t{numbers}")
    return "\n".join(f"{number} {text}" for number, text in enumerate(lines, 1))
