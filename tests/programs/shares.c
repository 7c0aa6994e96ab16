// shares MILLISECONDS: spends 60, 30 and 10% of that time in three functions.
#include "spin.h"

#ifndef FIRST
#define FIRST sixty
#endif
#ifndef FIRST_SHARE
#define FIRST_SHARE 0.6
#endif
#ifndef USUAL_MILLISECONDS
#define USUAL_MILLISECONDS 0
#endif
#ifndef SECOND_ATTRIBUTES
#define SECOND_ATTRIBUTES
#endif

SPINNER(FIRST);
SECOND_ATTRIBUTES SPINNER(thirty);
static SPINNER(ten);

int main(int argc, char** argv) {
  const double total = argc > 1 ? number(argv[1]) : USUAL_MILLISECONDS;
  FIRST(total * FIRST_SHARE);
  thirty(total * 0.3);
  ten(total * 0.1);
  return 0;
}
