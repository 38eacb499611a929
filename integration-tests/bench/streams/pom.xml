<project xmlns="http://maven.apache.org/POM/4.0.0">
  <!-- The Kafka Streams peer of the throughput benchmark. `scripts/setup streams` builds a copy of this folder. -->
  <modelVersion>4.0.0</modelVersion>
  <groupId>flowseer</groupId>
  <artifactId>streams-peer</artifactId>
  <version>1</version>
  <properties>
    <maven.compiler.source>17</maven.compiler.source>
    <maven.compiler.target>17</maven.compiler.target>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>4.4.0</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
