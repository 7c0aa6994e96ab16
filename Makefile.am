# A library uses only those above it.

AM_CPPFLAGS = -I$(top_srcdir) -D_FILE_OFFSET_BITS=64 -D_TIME_BITS=64 $(CORE_CFLAGS) $(POPT_CFLAGS) \
  -DOPALINE_PAGE_DIRECTORY='"$(top_srcdir)/page"'
AM_CXXFLAGS = -pthread -Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-psabi \
  $(FALSE_WARNINGS) -ffunction-sections -fdata-sections
AM_LDFLAGS = -pthread -Wl,--gc-sections -Wl,--as-needed
if WERROR
AM_CXXFLAGS += -Werror
endif

noinst_LIBRARIES = lib/libutil.a lib/libdb.a lib/libimage.a lib/libevents.a lib/libcollect.a

lib_libutil_a_SOURCES = \
  libutil/bytes.h \
  libutil/clock.h \
  libutil/compress.cpp libutil/compress.h \
  libutil/error.cpp libutil/error.h \
  libutil/file.cpp libutil/file.h \
  libutil/interner.h \
  libutil/json.h \
  libutil/options.cpp libutil/options.h \
  libutil/output.cpp libutil/output.h \
  libutil/program.cpp libutil/program.h \
  libutil/segments.h \
  libutil/text.cpp libutil/text.h \
  libutil/values.cpp libutil/values.h \
  libutil/xml.h

lib_libdb_a_SOURCES = \
  libdb/block.cpp libdb/block.h \
  libdb/catalog.cpp libdb/catalog.h \
  libdb/columns.h \
  libdb/count_table.h \
  libdb/describe.cpp libdb/describe.h \
  libdb/framing.cpp libdb/framing.h \
  libdb/merger.cpp libdb/merger.h \
  libdb/model.h \
  libdb/node_table.h \
  libdb/reader.cpp libdb/reader.h \
  libdb/retention.cpp libdb/retention.h \
  libdb/segment_file.cpp libdb/segment_file.h \
  libdb/segment_tables.cpp libdb/segment_tables.h \
  libdb/session.cpp libdb/session.h \
  libdb/storage.cpp libdb/storage.h \
  libdb/writer.cpp libdb/writer.h

lib_libimage_a_SOURCES = \
  libimage/arm_exidx.cpp libimage/arm_exidx.h \
  libimage/arm_leaf.cpp libimage/arm_leaf.h \
  libimage/cfi_program.cpp libimage/cfi_program.h \
  libimage/cfi_table.cpp libimage/cfi_table.h \
  libimage/cpu.cpp libimage/cpu.h \
  libimage/elf_file.cpp libimage/elf_file.h \
  libimage/finder.cpp libimage/finder.h \
  libimage/image_files.cpp libimage/image_files.h \
  libimage/kernel_symbols.cpp libimage/kernel_symbols.h \
  libimage/plt.cpp libimage/plt.h \
  libimage/source_info.cpp libimage/source_info.h \
  libimage/symbols.cpp libimage/symbols.h \
  libimage/unwind_rule.cpp libimage/unwind_rule.h \
  libimage/unwind_tables.cpp libimage/unwind_tables.h

lib_libevents_a_SOURCES = \
  libevents/abi.h \
  libevents/counter_set.cpp libevents/counter_set.h \
  libevents/cycle_rate.cpp libevents/cycle_rate.h \
  libevents/device_counters.cpp libevents/device_counters.h \
  libevents/event_code.cpp libevents/event_code.h \
  libevents/event_names.cpp libevents/event_names.h \
  libevents/event_spec.cpp libevents/event_spec.h \
  libevents/generic_events.h \
  libevents/machine.cpp libevents/machine.h \
  libevents/netlink.cpp libevents/netlink.h \
  libevents/perf_event.cpp libevents/perf_event.h \
  libevents/perf_file.cpp libevents/perf_file.h \
  libevents/perf_header.cpp libevents/perf_header.h \
  libevents/perf_order.cpp libevents/perf_order.h \
  libevents/pmu.cpp libevents/pmu.h \
  libevents/records.cpp libevents/records.h \
  libevents/ring.cpp libevents/ring.h \
  libevents/sampler.cpp libevents/sampler.h \
  libevents/sampling_plan.cpp libevents/sampling_plan.h \
  libevents/stream.cpp libevents/stream.h

lib_libcollect_a_SOURCES = \
  daemon/address_space.cpp daemon/address_space.h \
  daemon/auditor.cpp daemon/auditor.h \
  daemon/bpf.cpp daemon/bpf.h \
  daemon/cgroups.cpp daemon/cgroups.h \
  daemon/code_image.h \
  daemon/collector.cpp daemon/collector.h \
  daemon/collector_options.cpp daemon/collector_options.h \
  daemon/command.cpp daemon/command.h \
  daemon/control.cpp daemon/control.h \
  daemon/control_server.cpp daemon/control_server.h \
  daemon/daemon.cpp daemon/daemon.h \
  daemon/event_counter.h \
  daemon/follower.cpp daemon/follower.h \
  daemon/idle_time.cpp daemon/idle_time.h \
  daemon/image_registry.cpp daemon/image_registry.h \
  daemon/jit_code.cpp daemon/jit_code.h \
  daemon/jit_files.cpp daemon/jit_files.h \
  daemon/kernel_code.h \
  daemon/live_kernel.cpp daemon/live_kernel.h \
  daemon/namer.cpp daemon/namer.h \
  daemon/perf_import.cpp daemon/perf_import.h \
  daemon/pipeline.cpp daemon/pipeline.h \
  daemon/proc_files.cpp daemon/proc_files.h \
  daemon/process_table.cpp daemon/process_table.h \
  daemon/recorded_kernel.cpp daemon/recorded_kernel.h \
  daemon/sample_counter.cpp daemon/sample_counter.h \
  daemon/settings.cpp daemon/settings.h \
  daemon/slice_builder.cpp daemon/slice_builder.h \
  daemon/slice_writer.cpp daemon/slice_writer.h \
  daemon/stack_walker.cpp daemon/stack_walker.h \
  daemon/status.cpp daemon/status.h \
  daemon/unsampled.cpp daemon/unsampled.h \
  daemon/waits.cpp daemon/waits.h

base_libraries = lib/libimage.a lib/libdb.a lib/libutil.a
collect_libraries = lib/libcollect.a lib/libevents.a

target_ldflags = $(AM_LDFLAGS)
if STATIC_TARGET_TOOLS
target_ldflags += -static
endif

target_libraries = $(collect_libraries) $(base_libraries) -lpfm $(POPT_LIBS) $(CORE_LIBS)

bin_PROGRAMS = bin/operf bin/oprofiled bin/opcontrol bin/ocount bin/ophelp
bin_operf_SOURCES = \
  daemon/background.cpp daemon/background.h \
  daemon/operf.cpp \
  daemon/operf_options.cpp daemon/operf_options.h
bin_operf_LDADD = $(target_libraries)
bin_operf_LDFLAGS = $(target_ldflags)
bin_oprofiled_SOURCES = daemon/oprofiled.cpp
bin_oprofiled_LDADD = $(target_libraries)
bin_oprofiled_LDFLAGS = $(target_ldflags)
bin_opcontrol_SOURCES = utils/opcontrol.cpp utils/daemon_client.cpp utils/daemon_client.h
bin_opcontrol_LDADD = $(target_libraries)
bin_opcontrol_LDFLAGS = $(target_ldflags)
bin_ocount_SOURCES = utils/ocount.cpp utils/count_report.cpp utils/count_report.h
bin_ocount_LDADD = $(target_libraries)
bin_ocount_LDFLAGS = $(target_ldflags)
bin_ophelp_SOURCES = utils/ophelp.cpp utils/cpu_types.cpp utils/cpu_types.h utils/diagnosis.cpp utils/diagnosis.h \
  utils/event_listing.cpp utils/event_listing.h
bin_ophelp_LDADD = $(target_libraries)
bin_ophelp_LDFLAGS = $(target_ldflags)

page_files = page/page.html page/page.css page/profile.js page/flame.js page/timeline.js page/tables.js page/main.js

if REPORT_TOOLS
noinst_LIBRARIES += lib/libpp.a
lib_libpp_a_SOURCES = \
  libpp/amounts.h \
  libpp/annotation.cpp libpp/annotation.h \
  libpp/archive.cpp libpp/archive.h \
  libpp/assembly_annotation.cpp libpp/assembly_annotation.h \
  libpp/binaries.cpp libpp/binaries.h \
  libpp/calendar.cpp libpp/calendar.h \
  libpp/call_graph.cpp libpp/call_graph.h \
  libpp/call_tree.cpp libpp/call_tree.h \
  libpp/callgrind_format.cpp libpp/callgrind_format.h \
  libpp/changes.cpp libpp/changes.h \
  libpp/clickhouse.cpp libpp/clickhouse.h \
  libpp/comparison.cpp libpp/comparison.h \
  libpp/cut_stacks.cpp libpp/cut_stacks.h \
  libpp/debuginfod.cpp libpp/debuginfod.h \
  libpp/demangle.cpp libpp/demangle.h \
  libpp/flame_tree.cpp libpp/flame_tree.h \
  libpp/fleet_batch.cpp libpp/fleet_batch.h \
  libpp/fleet_filter.cpp libpp/fleet_filter.h \
  libpp/fleet_hosts.cpp libpp/fleet_hosts.h \
  libpp/fleet_schema.cpp libpp/fleet_schema.h \
  libpp/fleet_selection.cpp libpp/fleet_selection.h \
  libpp/fleet_source.cpp libpp/fleet_source.h \
  libpp/folded_format.cpp libpp/folded_format.h \
  libpp/folded_import.cpp \
  libpp/functions.cpp libpp/functions.h \
  libpp/gmon_format.cpp libpp/gmon_format.h \
  libpp/grouping.cpp libpp/grouping.h \
  libpp/html_format.cpp libpp/html_format.h \
  libpp/http.cpp libpp/http.h \
  libpp/markers.cpp libpp/markers.h \
  libpp/named_stacks.cpp libpp/named_stacks.h \
  libpp/noise.cpp libpp/noise.h \
  libpp/objdump.cpp libpp/objdump.h \
  libpp/oprofile_file.cpp libpp/oprofile_file.h \
  libpp/oprofile_import.cpp libpp/oprofile_import.h \
  libpp/oprofile_name.cpp libpp/oprofile_name.h \
  libpp/oprofile_session.cpp libpp/oprofile_session.h \
  libpp/page_data.cpp libpp/page_data.h \
  libpp/pprof_fields.h \
  libpp/pprof_format.cpp libpp/pprof_format.h \
  libpp/pprof_import.cpp \
  libpp/profile.cpp libpp/profile.h \
  libpp/pusher.cpp libpp/pusher.h \
  libpp/report.cpp libpp/report.h \
  libpp/selection.cpp libpp/selection.h \
  libpp/sessions.cpp libpp/sessions.h \
  libpp/source_annotation.cpp libpp/source_annotation.h \
  libpp/specification.cpp libpp/specification.h \
  libpp/speedscope_format.cpp libpp/speedscope_format.h \
  libpp/stack_tree.cpp libpp/stack_tree.h \
  libpp/summary.cpp libpp/summary.h \
  libpp/svg_format.cpp libpp/svg_format.h \
  libpp/symbol_layout.cpp libpp/symbol_layout.h \
  libpp/symbol_list.cpp libpp/symbol_list.h \
  libpp/table.cpp libpp/table.h \
  libpp/table_views.cpp libpp/table_views.h \
  libpp/terminal.cpp libpp/terminal.h \
  libpp/text_format.cpp libpp/text_format.h \
  libpp/timeline.cpp libpp/timeline.h \
  libpp/xml_format.cpp libpp/xml_format.h
libpp/html_format.$(OBJEXT): $(page_files)

report_libraries = lib/libpp.a $(base_libraries) -liberty $(CORE_LIBS)
report_ldflags = $(AM_LDFLAGS)
if STATIC_REPORT_TOOLS
report_ldflags += -static
endif
# Loading the C++ libraries would take longer than most reports.
if STATIC_TARGET_TOOLS
report_ldflags += -static-libstdc++ -static-libgcc
boost_library = -l:libboost_program_options.a
else
boost_library = -lboost_program_options
endif

noinst_LIBRARIES += lib/libcommand.a
lib_libcommand_a_SOURCES = pp/command_line.cpp pp/command_line.h
tool_libraries = lib/libcommand.a $(report_libraries) $(boost_library)

bin_PROGRAMS += bin/opreport bin/opannotate bin/opgprof bin/oparchive bin/opimport
bin_opreport_SOURCES = pp/opreport.cpp
bin_opreport_LDADD = $(tool_libraries)
bin_opreport_LDFLAGS = $(report_ldflags)
bin_opannotate_SOURCES = pp/opannotate.cpp
bin_opannotate_LDADD = $(tool_libraries)
bin_opannotate_LDFLAGS = $(report_ldflags)
bin_opgprof_SOURCES = pp/opgprof.cpp
bin_opgprof_LDADD = $(tool_libraries)
bin_opgprof_LDFLAGS = $(report_ldflags)
bin_oparchive_SOURCES = pp/oparchive.cpp
bin_oparchive_LDADD = $(tool_libraries)
bin_oparchive_LDFLAGS = $(report_ldflags)
bin_opimport_SOURCES = pp/opimport.cpp
bin_opimport_LDADD = $(collect_libraries) $(tool_libraries)
bin_opimport_LDFLAGS = $(report_ldflags)
if CURL
bin_PROGRAMS += bin/oppush
bin_oppush_SOURCES = pp/oppush.cpp
bin_oppush_LDADD = $(tool_libraries)
bin_oppush_LDFLAGS = $(report_ldflags)
endif
if CURSES
bin_PROGRAMS += bin/optop
bin_optop_SOURCES = pp/optop.cpp pp/top_view.cpp pp/top_view.h
bin_optop_CPPFLAGS = $(AM_CPPFLAGS) $(CURSES_CFLAGS)
bin_optop_LDADD = $(tool_libraries) $(CURSES_LIBS)
bin_optop_LDFLAGS = $(report_ldflags)
endif
endif

if UNIT_TESTS
check_PROGRAMS = tests/unit_tests
TESTS = tests/unit_tests
tests_unit_tests_SOURCES = \
  tests/unit/counting_test.cpp \
  tests/unit/database_test.cpp \
  tests/unit/parsers_test.cpp \
  tests/unit/pipeline_test.cpp \
  tests/unit/retention_test.cpp \
  tests/unit/samples.h \
  tests/unit/selection_test.cpp \
  tests/unit/unwind_test.cpp
tests_unit_tests_LDADD = $(collect_libraries) $(report_libraries) -lpfm $(POPT_LIBS) $(GTEST_LIBS)
endif

EXTRA_PROGRAMS = bench/simulate
bench_simulate_SOURCES = bench/simulate.cpp
bench_simulate_LDADD = $(base_libraries) $(POPT_LIBS) $(CORE_LIBS)

# Built by `./dev fuzz`, each from the source of its name.
AM_DEFAULT_SOURCE_EXT = .cpp
LDADD = $(collect_libraries) $(report_libraries) -lpfm $(POPT_LIBS)
EXTRA_PROGRAMS += tests/fuzz/control tests/fuzz/database tests/fuzz/jit_files tests/fuzz/named_stacks \
  tests/fuzz/oprofile_file tests/fuzz/perf_data tests/fuzz/specification tests/fuzz/unwind_tables

include store.am
include formats.am
include fleet.am
include counters.am

commands = $(notdir $(bin_PROGRAMS:$(EXEEXT)=))

if MANUAL
man1_MANS = $(commands:%=man/%.1)
man/%.1: doc/man/%.md
	$(AM_V_GEN)$(MKDIR_P) man && $(LOWDOWN) -s -Tman --out-no-smarty -M title=$* -M section=1 \
	  -M source='$(PACKAGE_STRING)' -M volume='Opaline Manual' -o $@ $<
endif

unitdir = $(UNIT_DIRECTORY)
unit_DATA = packaging/oprofiled.service
noinst_SCRIPTS = packaging/oprofiled.init
packaging/oprofiled.%: packaging/oprofiled.%.in Makefile
	$(AM_V_GEN)$(MKDIR_P) packaging && sed 's|@bindir[@]|$(bindir)|' $< >$@

zshdir = $(datadir)/zsh/site-functions
dist_zsh_DATA = packaging/_opaline
completions = $(commands:%=$(DESTDIR)$(datadir)/bash-completion/completions/%)
install-data-local:
	for file in $(completions); do \
	  $(MKDIR_P) "$${file%/*}" && $(INSTALL_DATA) $(srcdir)/packaging/completion.bash "$$file" || exit; done
uninstall-local:
	rm -f $(completions)

CLEANFILES = $(man1_MANS) $(unit_DATA) $(noinst_SCRIPTS) $(EXTRA_PROGRAMS)
EXTRA_DIST = LICENSE README.md CHANGELOG.md dev bench doc packaging page \
  tests/conftest.py tests/boards tests/commands tests/lab tests/programs tests/released tests/support
