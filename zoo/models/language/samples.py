"""What the pictures show by default."""

# Fixed before any training, and not chosen by how they come out.
CAPITALS = (
    ("china", "beijing"),
    ("russia", "moscow"),
    ("japan", "tokyo"),
    ("turkey", "ankara"),
    ("poland", "warsaw"),
    ("germany", "berlin"),
    ("france", "paris"),
    ("italy", "rome"),
    ("greece", "athens"),
    ("spain", "madrid"),
    ("portugal", "lisbon"),
)

SENTENCES = (
    "A man is playing a guitar",
    "A person is playing an instrument",
    "Nobody is playing a guitar",
    "A woman is slicing an onion",
    "Someone is cutting a vegetable",
    "Two dogs are running on the beach",
    "Two animals are playing near the sea",
)

# The first five follow the talk's examples.
QUESTIONS = (
    ("What is bigos?", ("Stew",)),
    ("What money do they use in Egypt?", ("Egyptian pound",)),
    ("Who was Lenin's wife?", ("Nadezhda Krupskaya",)),
    ("What is there to do in Sacramento?", ("Crocker Art Museum", "Sutter's Fort", "Sacramento Zoo")),
    ("Where was Theodore Roosevelt's house?", ("Manhattan",)),
    ("What language do the Egyptians speak?", ("Arabic",)),
    ("Where did Lenin go to college?", ("Kazan University",)),
)
_FACTS = {  # under Freebase's names for the relations
    "/food/dish/type_of_dish1": [("Bigos", "Stew")],
    "/food/dish/cuisine": [("Bigos", "Polish cuisine")],
    "/location/country/capital": [("Egypt", "Cairo")],
    "/finance/currency/countries_used": [("Egyptian pound", "Egypt")],
    "/location/country/official_language": [("Egypt", "Arabic")],
    "/location/location/containedby": [
        ("Egypt", "Africa"),
        ("Sacramento", "California"),
        ("Manhattan", "New York City"),
    ],
    "/travel/travel_destination/tourist_attractions": [
        ("Sacramento", "Crocker Art Museum"),
        ("Sacramento", "Sutter's Fort"),
    ],
    "/people/person/spouse_s./people/marriage/spouse": [
        ("Vladimir Lenin", "Nadezhda Krupskaya"),
        ("Theodore Roosevelt", "Edith Carow"),
    ],
    "/people/person/place_of_birth": [("Vladimir Lenin", "Simbirsk"), ("Theodore Roosevelt", "Manhattan")],
    "/people/person/places_lived./people/place_lived/location": [("Theodore Roosevelt", "New York City")],
    "/people/person/profession": [("Vladimir Lenin", "Politician"), ("Theodore Roosevelt", "Politician")],
    "/people/person/education./education/education/institution": [
        ("Vladimir Lenin", "Kazan University"),
        ("Theodore Roosevelt", "Harvard College"),
    ],
}


def triples() -> list[tuple[str, str, str]]:
    return [(head, relation, tail) for relation, pairs in _FACTS.items() for head, tail in pairs]
