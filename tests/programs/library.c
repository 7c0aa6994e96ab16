// A cold exported function, a hot static one right after it, and one that does nothing.
#include "spin.h"

NOINLINE void cold_exported(void) { sink = 1; }

static SPINNER(hot_static);

void enter_library(double milliseconds) {
  hot_static(milliseconds);
  KEEP_FRAME();
}

NOINLINE void do_nothing(void) {}
