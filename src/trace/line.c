/* printf() would take ten times as long as the allocation that a line is about. */
#include "trace/line.h"

#include <string.h>

enum {
    SECONDS_PER_DAY = 86400,
    MICROSECONDS_PER_SECOND = 1000000
};

/* At least `width` digits, and then the separator. Returns the end. */
SP_INLINE char *put_number(char *text, uint64_t number, unsigned base, size_t width, char separator)
{
    char digits[20];
    size_t count = 0;
    for (; number || count < width; number /= base)
        digits[count++] = "0123456789abcdef"[number % base];
    while (count)
        *text++ = digits[--count];
    *text = separator;
    return text + 1;
}

/* As %#x has it, which gives a 0 no prefix. */
SP_INLINE char *put_address(char *text, uint64_t address, char separator)
{
    return put_number(address ? mempcpy(text, "0x", 2) : text, address, 16, 1, separator);
}

static char *put_action(char *text, sp_action_t action)
{
    text = stpcpy(text, sp_action_name(action));
    *text = ',';
    return text + 1;
}

void sp_line_draft(sp_line_t *line, uint32_t thread, sp_action_t action, uint64_t address,
                   uint64_t size, uint64_t stream)
{
    char *text = line->text;
    line->action = (uint8_t)action;
    line->address = address;
    if (action >= SP_ACTION_TAKE_SLAB) {
        text = put_action(text, action);
        line->gap = (uint8_t)(text - line->text);
        text = put_number(put_address(text, address, ','), size, 10, 1, '\n');
    } else {
        text = put_number(text, thread, 10, 1, ',');
        line->gap = (uint8_t)(text - line->text);
        text = put_address(put_action(text, action), address, ',');
        text = put_address(put_number(text, size, 10, 1, ','), stream, '\n');
    }
    line->length = (uint8_t)(text - line->text);
}

void sp_line_put_time(char text[SP_LINE_TIME_LENGTH], uint64_t microseconds)
{
    uint64_t second = microseconds / MICROSECONDS_PER_SECOND % SECONDS_PER_DAY;
    text = put_number(text, second / 3600, 10, 2, ':');
    text = put_number(text, second / 60 % 60, 10, 2, ':');
    text = put_number(text, second % 60, 10, 2, '.');
    put_number(text, microseconds % MICROSECONDS_PER_SECOND, 10, 6, ',');
}
