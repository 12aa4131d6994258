#include "cli/top/screen.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#define CLEAR "\033[H\033[J"
#define CUT_LONG_LINES "\033[?7l"
#define WRAP_LONG_LINES "\033[?7h"

enum {
    USUAL_HEIGHT = 24,
    USUAL_WIDTH = 80
};

static struct termios original;
static volatile sig_atomic_t must_quit;

bool top_screen_is_there(void)
{
    const char *kind = getenv("TERM");
    return isatty(STDOUT_FILENO) && tcgetpgrp(STDIN_FILENO) == getpgrp() && kind &&
           strcmp(kind, "dumb") != 0;
}

static void note_signal(int number)
{
    if (number != SIGWINCH)
        must_quit = true;
}

/* Ctrl-Z is turned off, since it would leave the terminal in this mode. */
void top_screen_open(void)
{
    static const int signals[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGWINCH};
    static char whole_frame[64 * SP_KIB]; /* one write, so that nothing flickers */
    for (size_t i = 0; i < SP_COUNT(signals); i++)
        signal(signals[i], note_signal);
    setvbuf(stdout, whole_frame, _IOFBF, sizeof whole_frame);

    tcgetattr(STDIN_FILENO, &original);
    struct termios mode = original;
    mode.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
    mode.c_cc[VMIN] = 1;
    mode.c_cc[VSUSP] = _POSIX_VDISABLE;
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
}

void top_screen_close(void)
{
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &original);
}

/* The cursor takes the last line. */
top_room_t top_screen_begin_frame(void)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    fputs(CLEAR CUT_LONG_LINES, stdout);
    return (top_room_t){(size.ws_row ? size.ws_row : USUAL_HEIGHT) - 1U,
                        size.ws_col ? size.ws_col : USUAL_WIDTH};
}

void top_screen_end_frame(void)
{
    fputs(WRAP_LONG_LINES, stdout);
    fflush(stdout);
}

bool top_screen_pause(int milliseconds)
{
    char key = 0;
    struct pollfd keyboard = {.fd = STDIN_FILENO, .events = POLLIN};
    if (!must_quit && poll(&keyboard, 1, milliseconds) > 0 && read(keyboard.fd, &key, 1) != 1)
        return false;
    return !must_quit && key != 'q';
}
