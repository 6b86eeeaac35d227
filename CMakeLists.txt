cmake_minimum_required(VERSION 3.20...4.1)
project(jbels LANGUAGES CXX)

option(JBELS_STRICT "Treat warnings as errors" OFF)
option(JBELS_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR MSVC)
  message(FATAL_ERROR "The kernel needs the vector extensions of GCC or Clang")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Threads REQUIRED)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

# Sets `variable` to the folder of an installed Python package, without importing it.
function(find_python_package variable package)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(*u.find_spec('${package}').submodule_search_locations)"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} "${folder}" PARENT_SCOPE)
endfunction()

find_python_package(JAXLIB jaxlib)
find_python_package(NANOBIND nanobind)
find_package(nanobind CONFIG REQUIRED PATHS "${NANOBIND}/cmake" NO_DEFAULT_PATH)

if(JBELS_SANITIZE)
  set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
  add_link_options(${sanitizers})
endif()

# Each instruction set gets a module of its own, so that no inline function that was compiled for
# one can be linked into another. `jbels.native` picks the module at run time.
function(add_kernel name)
  nanobind_add_module(${name} NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN jbels${name}
                      kernel/definition.cc kernel/bindings/features.cc kernel/bindings/python.cc
                      kernel/bindings/xla.cc)
  target_include_directories(${name} SYSTEM PRIVATE "${JAXLIB}/include")
  target_compile_definitions(${name} PRIVATE JBELS_MODULE=${name})
  target_compile_options(
    ${name} PRIVATE ${ARGN} ${sanitizers} -ffp-contract=off -fno-math-errno -Wall -Wextra -Wshadow
                    -Wno-ignored-attributes $<$<BOOL:${JBELS_STRICT}>:-Werror>)
  target_link_libraries(${name} PRIVATE Threads::Threads)
  install(TARGETS ${name} LIBRARY DESTINATION jbels/native)
endfunction()

add_kernel(_baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  add_kernel(_avx2 -mavx2 -mfma)
  # clang-tidy would otherwise read every file twice.
  set_target_properties(_baseline PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endif()
