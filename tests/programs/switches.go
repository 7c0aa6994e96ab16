// switches MODE MILLISECONDS: works on each of the stacks that Go switches between.
package main

/*
#cgo CFLAGS: -O2 -fomit-frame-pointer
extern void calledBack(void);
static volatile unsigned long sink;

__attribute__((noipa)) static void plain(void) {
  for (int i = 0; i < 1000000; ++i) sink = sink + i;
}

// Optimised code has other uses for the frame pointer's register.
__attribute__((noipa)) static void clobbering(void) {
#ifdef __x86_64__
  __asm__ volatile("xor %%ebp, %%ebp" ::: "rbp");
#endif
  for (int i = 0; i < 1000000; ++i) sink = sink + i;
}

__attribute__((noipa)) static void calling_back(void) {
  calledBack();
  sink = 0;
}
*/
import "C"

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

var kept [][]byte
var sum int

//go:noinline
func callPlain() { C.plain() }

//go:noinline
func callClobbering() { C.clobbering() }

//go:noinline
func callBack() { C.calling_back() }

//export calledBack
//go:noinline
func calledBack() {
	for i := 0; i < 1000000; i++ {
		sum += i
	}
}

//go:noinline
func readClock() {
	for i := 0; i < 10000; i++ {
		sum += time.Now().Nanosecond()
	}
}

// The frames of its one reading stay in memory, where those of readClock were.
//
//go:noinline
func leaveFrames() {
	sum += time.Now().Nanosecond()
	for i := 0; i < 1000000; i++ {
		sum += i
	}
}

func alternate() {
	for _, work := range []func(){readClock, leaveFrames} {
		work()
	}
}

//go:noinline
func allocate() {
	kept = nil
	for i := 0; i < 20000; i++ {
		kept = append(kept, make([]byte, 100))
	}
}

// The collector's own goroutines do the marking.
func collect() {
	for len(kept) < 200000 {
		kept = append(kept, make([]byte, 16))
	}
	runtime.GC()
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func main() {
	work := map[string]func(){
		"plain": callPlain, "clobbering": callClobbering, "callback": callBack, "clock": readClock, "allocate": allocate,
		"alternate": alternate, "collect": collect,
	}[os.Args[1]]
	milliseconds, err := strconv.Atoi(os.Args[2])
	if err != nil {
		panic(err)
	}
	for cpuTime() < time.Duration(milliseconds)*time.Millisecond {
		work()
	}
}
