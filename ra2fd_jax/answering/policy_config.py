"""The replies that the answer policy gives in place of an FAQ answer. It imports no JAX."""

import dataclasses


@dataclasses.dataclass(frozen=True, kw_only=True)
class PolicyReplies:
    """Each is returned verbatim. An empty `greeting`, `thanks`, `farewell` or `handoff` is unused.

    Attributes:
        refusal: For a question that the FAQ does not answer.
        clarification: Precedes the list of questions or entities that the user may mean.
        handoff: For a request to talk to a person.
    """

    refusal: str = "Sorry, I don't have that information."
    clarification: str = "Which of these do you mean?"
    greeting: str = "Hello! What would you like to know?"
    thanks: str = "You're welcome."
    farewell: str = "Goodbye!"
    handoff: str = "I am an automated assistant, and I cannot connect you to a person."
