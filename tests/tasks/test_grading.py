import pytest
from hypothesis import given
from hypothesis import strategies as st

from handofftax.tasks.base import Step
from handofftax.tasks.grader import AnyOf, Grader
from handofftax.tasks.grading import answer_of, ballot_of, grade


@pytest.mark.parametrize(
    ("reply", "target", "right"),
    [
        ("ANSWER: 3", "3", True),
        ("  3\n", "3", True),
        ("answer:  Paris ", "paris", True),
        ("ANSWER: 4\nNo, wait.\nANSWER: 3\nDone.", 3, True),
        ("ANSWER: 3\nNo, wait.\nANSWER: 4", 3, False),
        ("ANSWER: 3.0", 3, True),
        ("ANSWER: 12,000", "12000", True),
        ("ANSWER: 1,2", "12", False),
        ("ANSWER: -0.50", "-.5", True),
        ("ANSWER: 1e3", 1000, True),
        ("ANSWER: 9007199254740993", 9007199254740992, False),
        ("**ANSWER:** 3", "3", True),
        ("**ANSWER: 3**", "3", True),
        ("ANSWER: `3`", "3", True),
        ("I think it is 3", "3", False),
        ("ANSWER: 0", 0, True),
        ("ANSWER: false", False, True),
        ("", "3", False),
        ('ANSWER: {"Count": "3.0", "item": "Bolt", "extra": 1}', {"item": "bolt", "count": 3}, True),
        ('```json\n{\n "count": 3\n}\n```', {"count": 3}, True),
        ('ANSWER: {"count": 3}', {"item": "bolt", "count": 3}, False),
        ("ANSWER: 3", {"count": 3}, False),
        ("ANSWER: [1, 2]", [1, 2], True),
        ("ANSWER: [2, 1]", [1, 2], False),
    ],
)
def test_the_default_grader(reply, target, right):
    assert grade(Step("?", target), reply)["answer"] is right


def test_a_right_answer_without_its_line_fails_format_and_strict():
    assert grade(Step("?", "3"), "3") == {"answer": True, "format": False, "strict": False}


def test_a_step_without_a_target_is_ungraded_but_has_an_answer():
    assert grade(Step("?"), "So.\nANSWER: 3") == {}
    assert answer_of(Step("?"), "So.\nANSWER: 3") == "3"


def test_a_custom_grader_gives_a_flag_or_named_checks():
    assert grade(Step("?", grade=lambda reply: "x" in reply), "x")["answer"] is True
    assert grade(Step("?", grade=lambda _: {"tidy": 0, "late": None}), "x") == {"tidy": False, "late": None}


LENIENT, FUZZY, EXACT = (Grader(name=name) for name in ("lenient", "fuzzy", "exact"))
SIZES = ("4", "6", "a dozen", "none of these")


def passes(grader, reply, target, **step):
    return grade(Step("?", target, grader=grader, **step), reply)["answer"]


@pytest.mark.parametrize(
    ("target", "replies"),
    [
        ("4", ["ANSWER: 4.", "ANSWER：4", "The answer is 4.", "So:\n#### 4", "four", "答案：4。", "４"]),
        (
            42,
            ["ANSWER: \\boxed{42}", "Thus $\\boxed{42}$ is it.", "**Final Answer:** $42$", "ANSWER: x = 42"],
        ),
        (42, ["ANSWER:\n\\[\n\\boxed{42}\n\\]", '{"answer": 42, "reason": "6 times 7"}', "ANSWER: <42>"]),
        ("18", ["ANSWER: 18 eggs", "She has 9.\nSo she makes 9 * 2 = $18 a day.", "I think it is **18**"]),
        ("29", ["ANSWER: $29.00", "ANSWER: 29 €", "ANSWER: USD 29", "ANSWER: \\$29"]),
        ("-1,200.5", ["ANSWER: -$1200.50", "ANSWER: −1 200,5", "ANSWER: -1.200,50", "ANSWER: -1'200.5"]),
        ("0.5", ["ANSWER: 1/2", "ANSWER: \\dfrac12", "ANSWER: 0,5", "ANSWER: 50%", "ANSWER: ½", "5e-1"]),
        ("12%", ["ANSWER: 12", "ANSWER: 0.12", "ANSWER: 12 %", "ANSWER: 12 percent"]),
        ("2500000", ["ANSWER: 2.5 million", "ANSWER: 2,500,000", "ANSWER: 25,00,000"]),
        ("90^\\circ", ["ANSWER: 90°", "ANSWER: 90", "\\boxed{90^{\\circ}}", "ANSWER: 90 degrees"]),
        ("\\frac{\\sqrt{3}}{2}", ["\\boxed{\\dfrac{\\sqrt3}{2}}", "ANSWER: $\\frac{ \\sqrt{3} }{2}$."]),
        ("\\left( 3, \\frac{\\pi}{2} \\right)", ["ANSWER: (3, π/2)", "\\boxed{(3,\\frac{\\pi}{2})}"]),
        ("x^2+1", ["ANSWER: x² + 1", "ANSWER: $x^{2} + 1$"]),
        ("\\text{Evelyn}", ["ANSWER: Evelyn"]),
        ("Lyon", ["ANSWER: Lyon.", '"Lyon"', "The city is Lyon.", "ANSWER: Lyon (in France)", "*Lyon*!"]),
        ("negative", ["Negative.", "Negative. The reviewer hates it.", "Sentiment: negative"]),
        ("negative", ['{"sentiment": "negative", "reason": "It broke."}']),
        ("The Beatles", ["beatles", "ANSWER: the Beatles."]),
        ("Acme Inc.", ["Acme, Inc", "ACME INC"]),
        ("U.S.", ["US"]),
        ("Jean-Paul O'Neil", ["Jean Paul O’Neil"]),
        ("1990-05-11 00:00:00", ["11 May 1990", "May 11th, 1990", "1990-05-11", "11.05.1990"]),
        (True, ["Yes", "Yes, it is so.", "ANSWER: TRUE"]),
        ("(B)", ["B", "ANSWER: (B) the second", "So the answer is (b).", "**B.** Two", "Option B"]),
        ("72", ["ANSWER: 72km", "ANSWER: 72 cm²", "48 + 24 = 72 in all.\n\nI hope this helps!"]),
        ("x=5", ["ANSWER: 5", "ANSWER: x = 5"]),
        ("北京", ["答案：「北京」。", "(北京)"]),
        ("B", ["I would choose B."]),
        ("5 kg", ["ANSWER: 5", "ANSWER: 5kg"]),
        ("Paris", ["Paris is the capital of France."]),
        ("Y", ["Yes.", "y"]),
        ("] )", ["ANSWER: ] )", "])"]),
        (
            {"n": 3, "who": "Ann"},
            ['Here it is: {"N": "3.", "who": "ann.", "why": 1}', "{'n': 3, 'who': 'Ann'}"],
        ),
        ([1, 2], ["ANSWER: [1, 2]", "ANSWER: 1, 2", "\\boxed{[1,2]}"]),
        (AnyOf(["11 May 1990", "May 1990"]), ["May 1990.", "ANSWER: 11 May 1990"]),
        ("18", ["**Final Answer:**\n18", "<answer>18</answer>", "১৮", "Eighteen dollars", "Total - 18"]),
        ("18", ["She gets **$18** for 9 eggs.", "18\n\nShe sells 9 at 2.", "The answer is 18. She sells 9."]),
        ("18", ["To find the answer:\n1. 16-7=9\nShe gets $18.", "Answer: first 9.\nSo \\boxed{18}"]),
        ("18", ["**Step 2:** she has 18.", "It ends after 18 days."]),
        ("21", ["twenty-one"]),
        ("0.125", ["The rate is 12.5 percent."]),
        ("120,000 euros", ["€120,000", "120 000 EUR", "120000"]),
        ("5.4 \\text{ cents}", ["5.4"]),
        ("3 years", ["3", "three years"]),
        ("3 \\times 10^8", ["3e8", "3×10⁸", "300,000,000"]),
        ("x \\in [-2,7]", ["[-2, 7]"]),
        ("\\text{(C)}", ["C"]),
        ("025", ["25"]),
        ("02134", ["The code is 02134."]),
        (0.1 + 0.2, ["0.3"]),
        ("0.333333333333333", ["1/3"]),
        (1, ["Yes", "True"]),
        (True, ["**Yes**, it is.", "Yes it is.", "Yes — it is."]),
        ("2025-03-15", ["15/03/2025", "03/15/2025", "Saturday, Mar. 15, 2025", "2025年3月15日"]),
        ("2025-03-15", ["It is due on 15 March 2025.", "2025-03-15T00:00:00", "15-Mar-25"]),
        ("14:30:00", ["14:30", "2:30 PM"]),
        ("2025-03-15 14:30:00", ["March 15, 2025 at 2:30 pm"]),
        ("junk_mail", ["This email is junk mail.", "**Kind:** Junk mail", "I would label it as junk mail."]),
    ],
)
def test_the_lenient_grader_passes_what_a_person_would(target, replies):
    assert [reply for reply in replies if not passes(LENIENT, reply, target)] == []


@pytest.mark.parametrize("grader", [LENIENT, FUZZY], ids=["lenient", "fuzzy"])
@pytest.mark.parametrize(
    ("target", "replies"),
    [
        (
            "4",
            ["", "ANSWER: 40", "ANSWER: -4", "ANSWER: 4.5", "ANSWER: 3 or 4", "It is not 4.", "ANSWER: 4!"],
        ),
        (
            "4",
            ["ANSWER: 4 million", "ANSWER: 4x", "ANSWER: 4\\pi", "ANSWER: 4^2", "ANSWER: 1/4", "ANSWER: .4"],
        ),
        ("4", ["ANSWER: more than 4", "ANSWER: 4\nANSWER: 5", "ANSWER: 4 and 5", "ANSWER: \\sqrt{4}", "4/0"]),
        ("4", ["ANSWER: x + 4", "ANSWER: 4 - y", "ANSWER: √4", "I add 4 and get 9.", "ANSWER: minus 4"]),
        ("102", ["ANSWER: 10²"]),
        ("12", ["ANSWER: 1,2", "ANSWER: 1 2", "ANSWER: 1-2"]),
        ("5 kg", ["5 g"]),
        ("1990s", ["1990"]),
        ("1990", ["1990s"]),
        ("9007199254740992", ["9007199254740993"]),
        ("positive", ["not positive", "Positive or negative", "It is not positive.", "negative"]),
        ("positive", ["Positive. But actually it is negative."]),
        ("consistent", ["inconsistent"]),
        ("Austria", ["Australia"]),
        ("Henry VIII", ["Henry VII"]),
        ("Paris", ["Paris, Lyon", "Not Paris", "Paris is the wrong guess.", "Paris is not the capital."]),
        ("C++", ["C#", "C"]),
        ("x+1", ["x-1"]),
        ("a-b", ["b-a", "a b"]),
        ("] )", ["] ]", ") ]"]),
        ("no", ["No, yes", "yes", "not known"]),
        ("B", ["A", "A or B", "B or C", "B, C", "Both", "(B) or (C)"]),
        ("A", ["A cat sat on the mat."]),
        ({"n": 3, "who": "Ann"}, ['{"n": 3}', '{"n": 4, "who": "Ann"}', "3 Ann"]),
        ([1, 2], ["[2, 1]", "1", "[1, 2, 3]"]),
        (AnyOf(["11 May 1990", "May 1990"]), ["12 May 1990", "1990"]),
        ("2", ["ANSWER: 2 pi", "ANSWER: half of 2", "ANSWER: over 2", "ANSWER: 2 and a half", "two thirds"]),
        ("2", ["So it is (1, 2).", "x = 1 and x = 2", "So 2 + i", "So $\\log 2$.", "I cannot do part 2."]),
        ("2", ["She gets **$20** for 2 eggs."]),
        ("1990", ["1990 BC", "before 1990"]),
        ("$5.00", ["€5", "5 cents", "It is 5 euros."]),
        ({"total": "$5"}, ['{"total": "5 €"}']),
        ("3 years", ["3 months"]),
        ("12%", ["1200%"]),
        ("x=5", ["y = 5"]),
        ("02134", ["2134", "It is 2134."]),
        ("0.333333333333333", ["0.3333"]),
        (1, ["No", "y"]),
        ("2025-03-04", ["03/04/2025", "04/03/2025", "It is before 4 March 2025."]),
        ("14:30:00", ["2:30", "2:30 AM"]),
        ("spam", ["It looks like **spam** but is ham."]),
    ],
)
def test_what_a_person_would_fail_fails(grader, target, replies):
    assert [reply for reply in replies if passes(grader, reply, target)] == []


@pytest.mark.parametrize(
    ("reply", "target"),
    [("Beyonce", "Beyoncé"), ("Missisippi", "Mississippi"), ("Smith, John", "John Smith"), ("Lyons", "Lyon")],
)
def test_only_the_fuzzy_grader_forgives_a_slip(reply, target):
    assert [passes(grader, reply, target) for grader in (EXACT, LENIENT, FUZZY)] in (
        [False, False, True],
        [False, None, True],
    )
    assert passes(FUZZY, f'{{"name": "{reply}"}}', {"name": target})


def test_the_exact_grader_forgives_no_form_but_takes_any_accepted_answer():
    assert not any(passes(EXACT, reply, "29") for reply in ("$29", "\\boxed{29}", "It is 29"))
    assert passes(EXACT, "ANSWER: may 1990", AnyOf(["11 May 1990", "May 1990"]))


@pytest.mark.parametrize("name", ["exact", "lenient"])
def test_a_target_is_read_in_its_files_locale_and_a_reply_in_either(name):
    german = Grader(name=name, decimal_mark=",")
    right = [("0.5", "0,5"), ("0,5", "0,5"), ("1234", "1.234"), ("1.234", "1,234"), ("1234.5", "1.234,5")]
    assert all(passes(german, reply, target) for reply, target in right)
    assert not any(passes(german, reply, target) for reply, target in [("1234", "1,234"), ("5", "0,5")])


@pytest.mark.parametrize(
    ("reply", "letter"),
    [("ANSWER: c", "C"), ("6", "B"), ("B) 6", "B"), ("B 6", "B"), ("A dozen.", "C"), ("It is 4.", "A")],
)
def test_an_option_is_named_by_its_letter_or_in_full(reply, letter):
    assert [each for each in "ABCD" if passes(LENIENT, reply, each, options=SIZES)] == [letter]
    assert answer_of(Step("?", options=SIZES, grader=LENIENT), reply) == letter


@pytest.mark.parametrize(
    ("reply", "letters"),
    [
        ("Option B is correct.", "B"),
        ("The answer is B as dogs bark.", "B"),
        ("I looked at each. Therefore, B.", "B"),
        ("故选B。", "B"),
        ("B) dog, since A is wrong", "B"),
        ("A. cat: no\nB. dog: yes\nSo it is B.", "B"),
        ("A. cat\n\nB. dog is wrong.", "A"),
        ("A. cat\nB. dog\nC. 5\nD. 5%", ""),
        ("B. dog is wrong. C is right.", ""),
        ("B. dog or A. cat", ""),
        ("B. cat", ""),
        ("I doubt it is B", ""),
        ("5%", "D"),
    ],
)
def test_the_option_that_a_reply_chooses_is_not_the_first_that_it_mentions(reply, letters):
    options = ("cat", "dog", "5", "5%")
    assert "".join(each for each in "ABCD" if passes(LENIENT, reply, each, options=options)) == letters


@pytest.mark.parametrize(
    ("question", "target", "right", "wrong"),
    [
        (
            "How long do 200 pages take?",
            8,
            "It takes 8 days for 200 pages.",
            "It takes 9 days for 200 pages.",
        ),
        ("Ann has 5. And Bo?", 5, "Bo has 5.", "Bo has 7, and Ann has 5."),
        ("Who beat Ann in the final?", "Bo", "Bo beat Ann in the final.", "Ann beat Bo in the final."),
        ("who wrote the song", "Bo", "The song was written by Bo.", "Cy wrote the song for Bo."),
    ],
)
def test_what_a_reply_repeats_of_its_question_is_not_its_answer(question, target, right, wrong):
    step = Step(question, target, grader=LENIENT)
    assert [bool(grade(step, reply)["answer"]) for reply in (right, wrong)] == [True, False]
    assert ballot_of(step, right) == ballot_of(step, f"ANSWER: {target}")


def test_without_a_target_a_reply_is_not_cut_down_and_json_is_kept_whole():
    prose = "Dear Ann,\nthe answer is no.\nYours, Bo"
    assert answer_of(Step("?", grader=LENIENT), prose) == prose
    assert answer_of(Step("?", grader=LENIENT), 'ANSWER: {\n "n": 3\n}') == '{"n": 3}'


@pytest.mark.parametrize(
    "step",
    [
        Step("?", {"n": 1}, grader=LENIENT),
        Step("?", {"n": 1}, grader=EXACT),
        Step("?", grader=LENIENT),
        Step("?", grader=Grader(fields=("n",))),
    ],
)
def test_a_ballot_is_what_the_grader_looks_at(step):
    one, same, other = (
        ballot_of(step, f'ANSWER: {{"N": {n}, "reason": "{why}"}}')
        for n, why in [(3, "a"), (3.0, "b"), (4, "a")]
    )
    assert one == same != other


def test_a_ballot_owes_nothing_to_the_targets_value():
    replies = ["ANSWER: 6 jars", "\\boxed{6}", "It is 7.", "ANSWER: six"]
    six, seven = ([ballot_of(Step("?", n, grader=LENIENT), reply) for reply in replies] for n in (6, 7))
    assert six == seven == [6, 6, 7, 6]
    aliases = Step("?", AnyOf(["Lyon", "Lugdunum"]), grader=LENIENT)
    assert ballot_of(aliases, "Lyon.") == ballot_of(aliases, "lyon") != ballot_of(aliases, "Lugdunum")


def test_a_reply_without_a_graded_field_votes_for_nothing():
    assert ballot_of(Step("?", {"n": 1}, grader=LENIENT), '{"m": 1}') is None
    assert ballot_of(Step("?", grader=Grader(fields=("n",))), "I cannot say.") is None


@given(
    st.text(st.sampled_from(list("0123456789.,/ -e$%{}[]()\\\"':*#\nAB²½é")) | st.characters(), max_size=30)
)
def test_no_reply_can_break_a_grader(text):
    for target in ("4", "B", {"n": [1]}, [1], text or None):
        for grader in (LENIENT, FUZZY, Grader(name="exact", decimal_mark=",")):
            step = Step("?", target, grader=grader)
            assert all(passed in (True, False, None) for passed in grade(step, text).values())
            hash((ballot_of(step, text), answer_of(step, text)))


def test_several_right_options_may_come_in_any_order():
    assert [reply for reply in ("C and A", "AC", "A") if passes(LENIENT, reply, "AC", options=SIZES)] == [
        "C and A",
        "AC",
    ]
