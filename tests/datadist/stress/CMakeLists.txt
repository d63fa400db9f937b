cmake_minimum_required(VERSION 3.25)
project(datadist_stress LANGUAGES CXX)

set(DATADIST_PYTHON OFF)
add_subdirectory(../../../native core)

add_executable(stress stress.cpp)
target_compile_features(stress PRIVATE cxx_std_20)
target_link_libraries(stress PRIVATE datadist_core)
datadist_warnings(stress)
