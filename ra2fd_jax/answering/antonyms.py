"""English terms that exclude each other, but that a sentence encoder embeds alike.

In each group, "|" separates the alternatives. An alternative lists synonyms, in which "_" joins
the words of a phrase. Inflections are matched by their stems.
"""

import itertools

from ra2fd_jax.answering.word_lists import MONTHS, NATIONALITIES, WEEKDAYS

# An entry is about the alternative that its questions have.
QUESTION_GROUPS = (
    "open reopen | close shut closure",
    "start begin beginning | end finish",
    "check_in checkin | check_out checkout",
    "log_in login sign_in signin log_on | log_out logout sign_out log_off",
    "first earliest | last latest final",
    "early earlier | late later",
    "before prior | after",
    "arrive arrival | depart departure leave",
    "minimum min least lowest smallest fewest shortest | maximum max most highest largest longest",
    "increase raise higher | decrease reduce lower",
    "upgrade | downgrade",
    "upload | download",
    "import | export",
    "enable activate turn_on switch_on | disable deactivate turn_off switch_off stop",
    "add create insert invite make new | remove delete erase rid",
    "show display unhide see view | hide",
    "buy purchase | sell",
    "deposit | withdraw withdrawal",
    "send outgoing | receive incoming",
    "lend | borrow",
    "join subscribe sign_up enrol enroll | quit cancel unsubscribe",
    "renew | unsubscribe cancel stop disable turn_off",
    "pick_up pickup | drop_off dropoff",
    "entrance entry enter | exit",
    "indoor inside | outdoor outside patio terrace",
    "domestic | international abroad overseas",
    "public | private",
    "hot warm | cold",
    "encrypt | decrypt",
    "man men male gentlemen | woman women female lady ladies",
    "vegetarian | vegan",
    "hourly | daily | weekly | monthly | yearly annual annually",
    "weekday | weekend",
    "summer | winter | autumn | spring",
    "north northern | south southern | east eastern | west western",
    "android | iphone ios ipad",
    "linux ubuntu | macos mac macbook osx | windows",
    " | ".join(sorted(WEEKDAYS)),
    " | ".join(sorted(MONTHS)),
    " | ".join(sorted(NATIONALITIES - {"american", "european", "asian", "african"})),
)
# These also apply if only a short answer has the alternative, and gives a number for it.
AMOUNT_GROUPS = (
    "breakfast | lunch | dinner supper",
    "adult | child children kid toddler baby | student | senior pensioner",
    "single one_way | double return round_trip",
    "day daily night nightly | week weekly | month monthly | year yearly annual",
)
# An answer that is a statement suits both alternatives, but one that says yes or no does not.
YES_NO_GROUPS = (
    "allow permit welcome | forbid forbidden prohibit ban",
    "include | exclude",
    "accept | reject refuse",
    "require mandatory compulsory | optional",
    "safe | dangerous harmful",
)
# A question with one of these asks for a detail, which an entry on the same topic may not give.
DETAIL_GROUPS = (
    "password passcode",
    "rent rental hire borrow",
    "speed fast",
    "valet",
    "charger charging_station",
    "discount",
    "refund reimburse money_back",
    "gift voucher",
    "child_menu children_menu kid_menu",
    "bicycle bike",
    "motorcycle motorbike",
)
# These only look like a negating prefix and a word.
PSEUDO_PREFIXED_WORDS = (
    "unable unless until unit discount discover display dispatch disclose discard disease dismiss",
    "dispose default detail deliver depart define design delay debit debug decline demand depend",
    "describe deserve detour device delight denote devalue determine depress",
)


def find_antonyms(word: str) -> list[str]:
    """Returns the main word of each other alternative for the lower-case `word`, inflected alike.

    For "closed" it returns ["opened"], and for a word that is in no group, [].
    """
    antonyms = []
    for group in (*QUESTION_GROUPS, *AMOUNT_GROUPS):
        main_words = [alternative.split()[0] for alternative in group.split("|")]
        for main_word, suffix in itertools.product(main_words, ("", "s", "ed", "ing")):
            if _inflect_word(main_word, suffix) == word:
                others = (other for other in main_words if other != main_word and "_" not in other)
                antonyms += [_inflect_word(other, suffix) for other in others]
    return list(dict.fromkeys(antonyms))


def _inflect_word(word: str, suffix: str) -> str:
    return (word.removesuffix("e") if len(suffix) > 1 else word) + suffix
