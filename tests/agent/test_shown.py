from handrail.agent import prompts
from handrail.agent.conversation import decode_message
from handrail.agent.models.protocol import Notice, Results, ToolCall, Turn, UserText
from handrail.agent.shown import said_to_user
from handrail.exact_json import dumps


def test_said_to_user_omits_internal_and_withheld_messages():
    call = (ToolCall("1", "lookup", "{}"),)
    history = [
        (True, UserText("Hi")),
        (True, Turn("Looking.", call)),
        (False, Results(())),
        (False, Turn("", call)),
        (False, Turn("It is $7.", call, is_withheld=True)),
        (False, Turn("It is", stop="cut")),
        (False, prompts.UNUSABLE_TURN),
        (False, Turn("It is $7.", is_withheld=True)),
        (False, prompts.build_unsourced_notice(["$7"])),
        (True, prompts.build_staff_notice("It is $8.")),
        (False, prompts.build_handback_notice("A difficult customer.")),
        (True, UserText("Thanks")),
        (False, prompts.build_restart_notice("So far.", None)),
        (False, UserText("Thanks")),
        (True, Turn("Welcome.")),
        (True, UserText("Thanks")),
    ]
    expected = [(i, message) for i, (is_shown, message) in enumerate(history) if is_shown]
    assert said_to_user([message for _, message in history]) == expected


def test_plain_notice_is_stored_without_default_fields():
    assert dumps(Notice("Hi")) == '{"role":"notice","text":"Hi"}'


def test_said_to_user_omits_the_copy_after_a_format_1_summary():
    summary = Notice('[Handrail] Your own summary of the conversation so far: "So far."')
    messages = [decode_message(dumps(m)) for m in (UserText("Hi"), summary, UserText("Hi"))]
    assert said_to_user(messages) == [(0, UserText("Hi"))]
