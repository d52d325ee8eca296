#pragma once

#include <optional>
#include <string>

#include "data/conversation.h"

namespace draftsmith {

// Holds what a model answered to one request.
struct Reply {
  jinja::List turns;
  std::string model;
  bool is_cut = false;
  bool has_failed = false;
  bool has_more_choices = false;
};

// Reads a reply in any form: text, a message, a list of messages or items, a response body of the Chat Completions,
// Responses or Messages API, such a body inside an HTTP response, or its stream. Throws SkipRow for any other object.
Reply read_reply(const jinja::Value& stored);

// Returns whether a message, a choice or a response says that the answer stopped before its end.
bool says_cut_short(const jinja::Value& object);

// Each kind of stream is one file in this folder and one row in reply.cpp. Its function joins the events into the body
// that the same request would have got without streaming, or returns nothing for another API's events.
std::optional<jinja::Value> join_chat_chunks(const jinja::List& events);
std::optional<jinja::Value> join_message_events(const jinja::List& events);

}  // namespace draftsmith
