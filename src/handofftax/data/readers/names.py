"""The column names that are recognised, for each part that a column can play. Earlier names win."""


def _names(words: str) -> tuple[str, ...]:
    return tuple(words.split())


SUCCESS = _names(
    "success correct is_correct passed pass solved resolved succeeded is_success is_corrects successes "
    "n_correct num_correct n_success num_success"
)
FAILURE = _names(
    "failure failed fail wrong incorrect is_wrong failures n_failed num_failed n_wrong n_failures"
)
MAYBE_SUCCESS = _names(
    "outcome reward exact_match llm_judge_output judge_output score grade acc accuracy success_rate "
    "pass_rate result verdict ok status"
)
MAYBE_FAILURE = _names("failure_rate error_rate errors is_error error")
OUTCOMES = frozenset(SUCCESS + FAILURE + MAYBE_SUCCESS + MAYBE_FAILURE) - {"status", "error", "errors"}
TALLIES = frozenset(
    name for name in SUCCESS + FAILURE if name.startswith(("n_", "num_")) or name[-2:] == "es"
)
COUNT = _names("count n trials n_trials num_trials total attempts n_samples num_samples samples")

LOAD = _names(
    "load prompt_tokens input_tokens context_tokens prompt_token_count input_token_count context_length "
    "context_len context_size input_length approximate_input_length prompt_length prompt_len load_tokens "
    "token_count"
)
MAYBE_LOAD = _names("tokens n_tokens num_tokens length context")
"""A load only if it stays the same among the samples of one problem."""
OF_THE_REPLY = _names("output completion response reply answer generation reasoning")
"""Under one of these, as in `response.token_count`, a name that could be either is the reply's length."""
OUTPUT = _names("reasoning_tokens thinking_tokens output_tokens completion_tokens generated_tokens")
CACHED = _names("cached_tokens cached_input_tokens cache_read_input_tokens cache_read_tokens")
THINKING = _names(
    "thinking_budget thinking budget budget_tokens reasoning_budget max_thinking_tokens reasoning_effort "
    "effort"
)

PROBLEM = _names(
    "problem problem_id problem_num task_id instance_id instance question_id custom_id case case_id item "
    "item_id example_id doc_id qid prompt_id test_id episode id prefix"
) + tuple(
    f"{thing}_{number}"
    for thing in _names("problem question task puzzle query instance challenge exercise scenario example")
    for number in _names("id idx index number name")
)
SAMPLE = _names("sample trial epoch repeat repetition attempt sample_index sample_idx sample_id seed")
ANSWER = _names("predicted_answer extracted_answer model_answer prediction predicted answer")
GOLD = _names("gold_answer target gold reference expected")
REPLY = ANSWER + _names("output response completion generation")
MODEL = _names("model model_name model_id")
ARM = _names("arm strategy condition variant treatment policy")
SETTINGS = _names(
    "temperature top_p provider quantization model_version prompt_version system_prompt_id served_by engine "
    "top_k quant dtype deployment endpoint backend served_model response_model llm prompt_variant "
    "prompt_template reasoning_mode reasoning_level thinking_level thinking_mode enable_thinking verbosity "
    "config setting"
)
"""Loads are compared only among rows that agree in these, as they must in model, arm and thinking."""
ERROR = _names(
    "error error_message error_msg error_type error_code err exception exception_type exception_message "
    "api_error is_error has_error errored timed_out rate_limited"
)
ERROR_TALLIES = _names("errors n_errors num_errors error_count api_errors errored timeouts rate_limited")
STATUS = _names("status status_code http_status finish_reason stop_reason exit_status")
BASELINES = _names("raw baseline control full full_history none single default")
COST = _names("cost cost_usd usd avg_cost mean_cost total_cost total_cost_usd")
NOTE_COST = _names("summary_cost note_cost compaction_cost")
HANDOFFS = _names("handoffs summary_count compactions")
TURNS = _names("turns turn_count n_turns num_turns steps n_steps num_steps")
CONVERSATION = _names("conversation conversation_id session_id thread_id trace_id run_id run episode")
STEP = _names("step turn step_index turn_index call")
AGENT = _names("agent agent_name")
SCORED = _names("observation_id span_id trace_id session_id conversation_id instance_id run_id id")

ALL = OUTCOMES | frozenset(
    COUNT
    + LOAD
    + MAYBE_LOAD
    + OUTPUT
    + THINKING
    + PROBLEM
    + SAMPLE
    + MODEL
    + ARM
    + CONVERSATION
    + STEP
    + SCORED
)

OF_A_TASK = {
    "input": ("question", "prompt", "problem", "query"),
    "target": ("answer", "expected", "expected_output", "label", "ideal", "gold"),
}
"""A task file's two fields, each with the names that usually stand in for it."""
