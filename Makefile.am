# A library uses only those above it.

AM_CPPFLAGS = -I$(top_srcdir) -D_FILE_OFFSET_BITS=64 -D_TIME_BITS=64 $(CORE_CFLAGS) $(POPT_CFLAGS)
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
  libutil/options.cpp libutil/options.h \
  libutil/program.cpp libutil/program.h \
  libutil/segments.h \
  libutil/text.cpp libutil/text.h

lib_libdb_a_SOURCES = \
  libdb/block.cpp libdb/block.h \
  libdb/columns.h \
  libdb/count_table.h \
  libdb/describe.cpp libdb/describe.h \
  libdb/framing.cpp libdb/framing.h \
  libdb/model.h \
  libdb/node_table.h \
  libdb/reader.cpp libdb/reader.h \
  libdb/segment_tables.cpp libdb/segment_tables.h \
  libdb/session.cpp libdb/session.h \
  libdb/storage.cpp libdb/storage.h \
  libdb/writer.cpp libdb/writer.h

lib_libimage_a_SOURCES = \
  libimage/arm_exidx.cpp libimage/arm_exidx.h \
  libimage/arm_leaf.cpp libimage/arm_leaf.h \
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
  libevents/event_spec.cpp libevents/event_spec.h \
  libevents/machine.cpp libevents/machine.h \
  libevents/perf_event.cpp libevents/perf_event.h \
  libevents/perf_file.cpp libevents/perf_file.h \
  libevents/perf_header.cpp libevents/perf_header.h \
  libevents/perf_order.cpp libevents/perf_order.h \
  libevents/records.cpp libevents/records.h \
  libevents/ring.cpp libevents/ring.h \
  libevents/sampler.cpp libevents/sampler.h \
  libevents/sampling_plan.cpp libevents/sampling_plan.h \
  libevents/stream.cpp libevents/stream.h

lib_libcollect_a_SOURCES = \
  daemon/address_space.cpp daemon/address_space.h \
  daemon/bpf.cpp daemon/bpf.h \
  daemon/code_image.h \
  daemon/collector.cpp daemon/collector.h \
  daemon/command.cpp daemon/command.h \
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
  daemon/slice_builder.cpp daemon/slice_builder.h \
  daemon/slice_writer.cpp daemon/slice_writer.h \
  daemon/stack_walker.cpp daemon/stack_walker.h \
  daemon/unsampled.cpp daemon/unsampled.h

base_libraries = lib/libimage.a lib/libdb.a lib/libutil.a
collect_libraries = lib/libcollect.a lib/libevents.a

target_ldflags = $(AM_LDFLAGS)
if STATIC_TARGET_TOOLS
target_ldflags += -static
endif

bin_PROGRAMS = bin/operf
bin_operf_SOURCES = \
  daemon/operf.cpp \
  daemon/operf_options.cpp daemon/operf_options.h
bin_operf_LDADD = $(collect_libraries) $(base_libraries) -lpfm $(POPT_LIBS) $(CORE_LIBS)
bin_operf_LDFLAGS = $(target_ldflags)

if REPORT_TOOLS
noinst_LIBRARIES += lib/libpp.a
lib_libpp_a_SOURCES = \
  libpp/annotation.cpp libpp/annotation.h \
  libpp/archive.cpp libpp/archive.h \
  libpp/assembly_annotation.cpp libpp/assembly_annotation.h \
  libpp/binaries.cpp libpp/binaries.h \
  libpp/call_graph.cpp libpp/call_graph.h \
  libpp/call_tree.cpp libpp/call_tree.h \
  libpp/comparison.cpp libpp/comparison.h \
  libpp/cut_stacks.cpp libpp/cut_stacks.h \
  libpp/debuginfod.cpp libpp/debuginfod.h \
  libpp/demangle.cpp libpp/demangle.h \
  libpp/folded_format.cpp libpp/folded_format.h \
  libpp/functions.cpp libpp/functions.h \
  libpp/gmon_format.cpp libpp/gmon_format.h \
  libpp/grouping.cpp libpp/grouping.h \
  libpp/objdump.cpp libpp/objdump.h \
  libpp/oprofile_file.cpp libpp/oprofile_file.h \
  libpp/oprofile_import.cpp libpp/oprofile_import.h \
  libpp/oprofile_name.cpp libpp/oprofile_name.h \
  libpp/oprofile_session.cpp libpp/oprofile_session.h \
  libpp/output.cpp libpp/output.h \
  libpp/profile.cpp libpp/profile.h \
  libpp/report.cpp libpp/report.h \
  libpp/sessions.cpp libpp/sessions.h \
  libpp/source_annotation.cpp libpp/source_annotation.h \
  libpp/specification.cpp libpp/specification.h \
  libpp/stack_tree.cpp libpp/stack_tree.h \
  libpp/summary.cpp libpp/summary.h \
  libpp/symbol_layout.cpp libpp/symbol_layout.h \
  libpp/symbol_list.cpp libpp/symbol_list.h \
  libpp/table.cpp libpp/table.h \
  libpp/table_views.cpp libpp/table_views.h \
  libpp/text_format.cpp libpp/text_format.h \
  libpp/xml_format.cpp libpp/xml_format.h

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
endif

if UNIT_TESTS
check_PROGRAMS = tests/unit_tests
TESTS = tests/unit_tests
tests_unit_tests_SOURCES = \
  tests/unit/database_test.cpp \
  tests/unit/parsers_test.cpp \
  tests/unit/pipeline_test.cpp \
  tests/unit/samples.h \
  tests/unit/unwind_test.cpp
tests_unit_tests_LDADD = $(collect_libraries) $(report_libraries) -lpfm $(POPT_LIBS) $(GTEST_LIBS)
endif

# Built by `./dev fuzz`.
EXTRA_PROGRAMS = tests/fuzz/oprofile_file tests/fuzz/perf_data
tests_fuzz_oprofile_file_SOURCES = tests/fuzz/oprofile_file.cpp
tests_fuzz_oprofile_file_LDADD = lib/libpp.a lib/libutil.a
tests_fuzz_oprofile_file_LDFLAGS = -fsanitize=fuzzer
tests_fuzz_perf_data_SOURCES = tests/fuzz/perf_data.cpp
tests_fuzz_perf_data_LDADD = $(collect_libraries) $(base_libraries) $(CORE_LIBS)
tests_fuzz_perf_data_LDFLAGS = -fsanitize=fuzzer

EXTRA_DIST = LICENSE README.md CHANGELOG.md dev bench doc \
  tests/conftest.py tests/boards tests/commands tests/lab tests/programs tests/support
