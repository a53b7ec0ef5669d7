"""English word classes that several steps of the policy use. All words are in lower case."""

import re

WORD_PATTERN = re.compile(r"[^\W_]+(?:'[^\W_]+)?")


def make_word_set(*lines: str) -> frozenset[str]:
    """Returns the space-separated words of `lines`."""
    return frozenset(word for line in lines for word in line.split())


FUNCTION_WORDS = make_word_set(
    "a an the this that these those i me my we us our you your he him his she her it its they them",
    "their there here am is are was were be been being do does did has have having had can could",
    "may might will would shall should must to of in on at for from with by about as into and or",
    "but so if then than not no yes any some all also too just very really still please ok okay",
    "what which when where who why how much many whether well now again else one both either",
    "i'm i'd i'll i've we're we'd we'll you're they're don't doesn't didn't isn't aren't can't",
    "cannot won't im ive dont doesnt didnt isnt arent cant wont hasnt havent wasnt couldnt whats",
    "oh um hi hello hey thanks thank sorry actually instead",
)
# Verbs and adjectives that frame a question without giving its topic.
LIGHT_WORDS = make_word_set(
    "know tell ask asking want need like mean meant wonder wondering get go going happen possible",
    "able available offer offers offered provide provides provided serve serves allow allows",
    "allowed permit permitted accept accepts accepted take takes welcome question questions help",
    "information info same true case apply applies thing anything something sure rather other",
    "everything way such explain",
)
# Head nouns of the names of businesses and sights.
VENUE_NOUNS = make_word_set(
    "hotel inn lodge motel hostel resort suites guesthouse house manor restaurant cafe café bistro",
    "brasserie diner grill tavern pub bar pizzeria bakery kitchen museum gallery theatre theater",
    "cinema zoo aquarium castle palace tower library ferry cruise airlines railway clinic hospital",
    "pharmacy bank school college university store shop market mall club spa gym plaza",
)
# Capitalized words that are not the name of an entity.
WEEKDAYS = make_word_set("monday tuesday wednesday thursday friday saturday sunday")
MONTHS = make_word_set(
    "january february march april june july august september october november december"
)
NATIONALITIES = make_word_set(
    "english french german spanish italian portuguese dutch polish russian greek turkish arabic",
    "chinese japanese korean thai vietnamese hindi swedish american british european asian african",
    "indian mexican canadian australian irish scottish lebanese mediterranean",
)
PROPER_NON_ENTITIES = (
    WEEKDAYS
    | MONTHS
    | NATIONALITIES
    | make_word_set(
        "christmas easter thanksgiving halloween eve visa mastercard amex express discover maestro",
        "paypal venmo apple google pay android iphone ipad windows mac linux bluetooth wifi wi fi",
        "internet tv usb atm id pm uk usa eu gbp usd eur euros halal kosher vegan byob",
    )
)


def list_words(text: str) -> list[str]:
    """Returns the lower-case words of `text`, without a final "'s"."""
    return [
        word.removesuffix("'s")
        for word in WORD_PATTERN.findall(text.lower().replace("\u2019", "'"))
    ]


def list_content_words(text: str) -> list[str]:
    """Returns the words of `text` that give its topic."""
    return [word for word in list_words(text) if is_content_word(word)]


def is_content_word(word: str) -> bool:
    return word not in FUNCTION_WORDS and word not in LIGHT_WORDS


def stem_word(word: str) -> str:
    """Maps the inflections of `word` to one string, such as "closing" and "closes" to "clos"."""
    stem = re.sub(r"(?<=\w{3})(?:ings?|ed|es|e|(?<!s)s)$", "", word)
    return re.sub(r"(?<=\w\w)([^\W\d])\1$", r"\1", stem)


def extract_content_stems(text: str) -> set[str]:
    return set(map(stem_word, list_content_words(text)))
