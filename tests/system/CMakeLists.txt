sluice_add_test(system
  SOURCES intrusive_list_test.cpp limits_test.cpp
  USES sluice_test_support)
