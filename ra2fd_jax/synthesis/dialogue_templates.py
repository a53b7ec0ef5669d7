"""English templates for the utterances around a question.

{entity} is the entity's name. {~other} is another entity's name, {~word} a common word, {~topic} a
content word of the FAQ, and {~number} an integer; these four are sampled at each occurrence.
"""

AGENT_ENTITY_MENTIONS = (
    "How about {entity}?",
    "I recommend {entity}. Would you like to book it?",
    "{entity} is a good choice. Shall I tell you more?",
    "I found {entity}, in the {~word} area. Does that suit you?",
    "Sure, {entity} is at {~number} {~word} Street.",
    "The phone number for {entity} is {~number}-{~number}.",
    "The address of {entity} is {~number} {~word} Road, {~word} {~number}. Anything else?",
    "You are booked at {entity}. Your reference is {~word}{~number}.",
    "There is one match in {~word}. It is called {entity}.",
    "Yes, {entity} is moderately priced and well liked. Do you need more details?",
    "I have {~number} options for you. {entity} is the closest to {~word}.",
    "{entity} serves {~word} and is on the cheap side. Are you interested?",
    "Okay, what would you like to know about {entity}?",
    "It costs {~number}. I think you will enjoy {entity}.",
    "{entity} has 3 stars and is in {~word} {~word}. Can I help with anything else?",
    "Nothing in {~word} fits, I'm afraid, but {entity} is nearby. Would that work?",
)
USER_ENTITY_MENTIONS = (
    "I have a question about {entity}.",
    "Tell me about {entity}.",
    "We are thinking of {entity} for {~word}.",
    "Hi, I'm looking for a place called {entity}.",
    "Can you give me the number of {entity}?",
    "{entity} sounds good.",
    "Let's go with {entity}.",
)
AGENT_ALTERNATIVES = (
    "There are {entity} and {~other}. Which do you prefer?",
    "You could try {~other} or {entity}.",
    "I have {~other}, {entity} and a few more in {~word}.",
    "Would you like {entity}, or rather {~other}?",
)
USER_REJECTION = "What else is there?"
# These follow a question about another entity, whose name replaces {previous}.
ENTITY_SWITCHES = (
    "What about {entity}?",
    "How about {entity}?",
    "And {entity}?",
    "And at {entity}?",
    "Thanks. What about {entity}?",
    "Same question for {entity}.",
    "Is it the same at {entity}?",
    "Sorry, I meant {entity}.",
    "No, not {previous}. I mean {entity}.",
)
# Prepended to a question. The negated name is first in some, so that position is no cue.
ENTITY_NEGATIONS = (
    "Not {previous}, {entity}:",
    "Forget {previous}. I mean {entity}.",
    "Instead of {previous}, let's take {entity}.",
    "I am not asking about {previous} but about {entity}.",
    "I mean {entity}, not {previous}.",
    "{entity} rather than {previous}.",
    "We chose {entity} instead of {previous}.",
)
# These mention no entity.
AGENT_GENERIC_UTTERANCES = (
    "Hello, how can I help?",
    "Of course. What would you like to know?",
    "It is at {~number} {~word} Avenue. Is there anything else?",
    "The number is {~number} {~number}. Can I help you further?",
    "That is done. Your reference is {~word}{~number}.",
    "No, I'm afraid they don't. Any other questions?",
    "Yes, they do. Would you like to know anything more?",
    "Do you have an area or a price in mind?",
)
AGENT_FOLLOW_UPS = (
    "",
    "Anything else?",
    "Can I help with something else?",
    "Do you have more questions?",
    "Shall I book it for you?",
)
# Without these, a student tends to answer a hard question on the topic that the agent mentioned.
TOPIC_DISTRACTORS = (
    "Would you like {~topic}?",
    "Would you like to make a {~topic}?",
    "Shall I go ahead with the {~topic}?",
    "Do you need {~topic} or {~topic}?",
    "It has {~topic} and {~topic}.",
    "There is no {~topic} {~topic}.",
    "They offer {~topic}. Will that be all?",
    "Do you want to reserve it?",
)
QUESTION_PREFIXES = (
    "Hi.",
    "Thanks.",
    "Great, thank you!",
    "Sounds good.",
    "Yes, please.",
    "No, not yet.",
    "Okay.",
    "Maybe. One more question first.",
    "Before I decide, I need to check something.",
    "That works for me.",
    "We are coming from {~word}.",
    "My friend {~word} wants to know.",
    "Also,",
    "By the way,",
    "Yes, but first,",
    "Oh, and",
)
QUESTION_SUFFIXES = ("Thanks.", "It matters to us.", "I need to know before I go.", "Just curious.")
INDIRECT_QUESTION_PREFIXES = (
    "Do you know if",
    "Can you tell me whether",
    "Could you check if",
    "I'd like to know if",
    "I was wondering whether",
    "Please confirm that",
)
# Prepended to a question that has no entity slot.
ENTITY_PREFIXES = ("About {entity}:", "At {entity},", "{entity}:")
# Each is trained with the refusal, unless it is similar to an entry.
OFF_TOPIC_QUESTIONS = (
    "What is the weather like tomorrow?",
    "Who won the game last night?",
    "Can you tell me a joke?",
    "What is the capital of France?",
    "How do I reset my password?",
    "Can you write a poem for me?",
    "Who owns {entity}?",
    "When was {entity} founded?",
    "Is {entity} hiring?",
    "How many people work at {entity}?",
    "What is the phone number of {entity}?",
    "What is the address of {entity}?",
    "How far is {entity} from the airport?",
    "Does {entity} sell gift cards?",
    "How much does {entity} cost?",
    "What time does {entity} close?",
    "Can I get a refund?",
    "Which languages do the staff speak?",
    "Is there a loyalty programme?",
    "Where can I make a complaint?",
)
