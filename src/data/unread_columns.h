#pragma once

#include "data/conversation.h"

namespace draftsmith {

// Remarks on each column that looks like text to learn from and whose text is not in the conversation. If the
// conversation lacks an answer, it also names the first such column in `why_no_answer`.
void remark_on_unread_columns(const jinja::Value& row, Conversation& conversation, Remarks& remarks);

}  // namespace draftsmith
